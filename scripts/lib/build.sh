# shellcheck shell=bash
# Configures and builds with a pinned environment's own tools.

# shellcheck source=scripts/lib/setup.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"

# As many compilers as there are processors, and as fit in memory at 2 GB each.
build_jobs() {
  local jobs memory
  jobs=$(nproc)
  memory=$(awk '/MemAvailable/ { print int($2 / 2000000) }' /proc/meminfo)
  ((memory < jobs)) && jobs=$memory
  printf '%s\n' "${LOCKSTEP_JOBS:-$((jobs > 1 ? jobs : 1))}"
}

# build_in FOLDER PREFIX [CMAKE_OPTION...]. The array `targets` narrows what is built.
targets=()
build_in() (
  local folder=$root/$1 prefix=$2 compiler=$2/bin/x86_64-conda-linux-gnu
  shift 2
  # Nothing of the user's own toolchain may leak into the pinned one.
  unset CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH LIBRARY_PATH LD_LIBRARY_PATH CMAKE_PREFIX_PATH MPI_HOME
  export PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig:$prefix/share/pkgconfig
  export CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  local settings="$root $prefix $*"
  if [[ $(cat -- "$folder/.settings" 2>/dev/null) != "$settings" ]]; then
    mkdir -p -- "$folder"
    cmake --fresh -S "$root" -B "$folder" -G Ninja -DCMAKE_PREFIX_PATH="$prefix" \
      -DCMAKE_C_COMPILER="$compiler-gcc" -DCMAKE_CXX_COMPILER="$compiler-g++" \
      -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_EXE_LINKER_FLAGS="-Wl,--allow-shlib-undefined" \
      -DLOCKSTEP_TESTS=ON -DLOCKSTEP_WERROR=ON "$@" >"$folder/configure.log" 2>&1 || {
      tail -n 30 -- "$folder/configure.log" >&2
      fail 1 "CMake could not configure the build; the whole log is $folder/configure.log"
    }
    printf '%s\n' "$prefix" >"$folder/.prefix"
    printf '%s\n' "$settings" >"$folder/.settings"
  fi
  ninja -C "$folder" -j "$(build_jobs)" "${targets[@]}" >&2
)
