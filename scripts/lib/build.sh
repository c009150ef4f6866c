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

# use_toolchain PREFIX. Nothing of the user's own toolchain may leak into the pinned one.
use_toolchain() {
  unset CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH LIBRARY_PATH LD_LIBRARY_PATH CMAKE_PREFIX_PATH MPI_HOME
  export PATH=$1/bin:$PATH PKG_CONFIG_PATH=$1/lib/pkgconfig:$1/share/pkgconfig
  export CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  # A miss then costs no extra run of the preprocessor, and files that use a precompiled header are cached too.
  export CCACHE_DEPEND=1 CCACHE_SLOPPINESS=pch_defines,time_macros
}

# build_in FOLDER PREFIX [CMAKE_OPTION...]. The array `targets` narrows what is built.
targets=()
build_in() (
  local folder=$root/$1 prefix=$2 compiler=$2/bin/x86_64-conda-linux-gnu
  shift 2
  use_toolchain "$prefix"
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
  nice ninja -C "$folder" -j "$(build_jobs)" "${targets[@]}" >&2
)

build_cpu() {
  local prefix
  prefix=$(environment environment.yml) || exit
  build_in build "$prefix"
}

# clang_options PREFIX: fills the array `clang` with CMake's options for a build that is checked, but never timed or shipped.
# Clang can store instantiated templates in a precompiled header, which makes it two to four times as quick as GCC.
clang_options() {
  local prefix=$1 compiler flags
  compiler=$(environment environment-lint.yml)/bin/clang || exit
  # The libraries are GCC's, and so must be the standard library and the mangling of their templates.
  flags="--driver-mode=g++ --no-default-config --gcc-toolchain=$prefix --sysroot=$prefix/x86_64-conda-linux-gnu/sysroot"
  flags+=" -fclang-abi-compat=17 -Qunused-arguments --ld-path=$prefix/bin/x86_64-conda-linux-gnu-ld -L$prefix/lib -Wl,-rpath,$prefix/lib"
  flags+=" -Xclang -fno-pch-timestamp" # ccache needs a precompiled header to be the same in every build.
  clang=(-DLOCKSTEP_PRECOMPILE=ON -DCMAKE_BUILD_TYPE=Unoptimised -DCMAKE_CXX_COMPILER="$compiler" -DCMAKE_CXX_FLAGS="$flags")
}

# build_with_clang FOLDER PREFIX [CMAKE_OPTION...]
build_with_clang() {
  local clang
  clang_options "$2"
  build_in "$@" "${clang[@]}"
}

# Compiles each file by itself, which shows the includes that a unity build lets a file borrow from its neighbours.
build_file_by_file() {
  local prefix
  prefix=$(environment environment.yml) || exit
  build_with_clang build-no-unity "$prefix" -DLOCKSTEP_UNITY=OFF
}

# build_cuda MAJOR. Without a major version, the driver decides; without a driver it is 13.
build_cuda() {
  local prefix
  prefix=$(cuda_environment "$1") || exit
  build_in build-cuda "$prefix" -DLOCKSTEP_CUDA=ON
}

# Its folder is its own, so that scripts/env never takes it for a measurement. Each file compiles by itself here too.
build_cuda_unoptimised() {
  local prefix
  prefix=$(cuda_environment "") || exit
  build_with_clang build-cuda-unoptimised "$prefix" -DLOCKSTEP_CUDA=ON -DLOCKSTEP_UNITY=OFF
}

# cuda_environment MAJOR: prints the prefix for that CUDA.
cuda_environment() {
  local major=$1 driver
  if [[ -z $major ]]; then
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -Eom 1 '^[0-9]+') || driver=580
    ((driver >= 525)) || fail 1 "driver $driver is too old for CUDA 12, which needs 525 or later; update it, or see docs/installing.md for another LibTorch"
    major=$((driver >= 580 ? 13 : 12))
  fi
  # The packages must install on a login node too, which has no GPU to ask.
  CONDA_OVERRIDE_CUDA=$major.9 environment "environment-cuda$major.yml"
}

# Puts a build's programs, and the mpirun that suits them, on PATH.
enter_build() {
  local folder=${LOCKSTEP_BUILD:-build} prefix
  if [[ -z ${LOCKSTEP_BUILD:-} && -x $root/build-cuda/bin/harness ]] && [[ -e /dev/nvidiactl || ! -x $root/build/bin/harness ]]; then
    folder=build-cuda
  fi
  [[ $folder == /* ]] || folder=$root/$folder
  prefix=$(cat -- "$folder/.prefix" 2>/dev/null) || true
  if [[ ! -e $prefix/.complete || ! -x $folder/bin/harness || ! -x $folder/bin/analyzer || ! -x $folder/bin/lockstep-sweep || ! -x $folder/bin/lockstep-ab || ! -x $folder/bin/lockstep-journal ]]; then
    [[ $folder == "$root/build" ]] || fail 1 "$folder is not a finished build; run scripts/build --cuda"
    targets=(programs)
    build_cpu
    prefix=$(cat -- "$folder/.prefix")
  fi
  # Only the launchers, so that the environment's compilers and Python do not hide the user's own.
  if [[ $(readlink -- "$folder/bin/mpirun") != "$prefix/bin/mpirun" ]]; then
    ln -sf -- "$prefix"/bin/{mpirun,mpiexec,prte,prted,prterun,ompi_info} "$folder/bin/"
  fi
  export PATH=$folder/bin:$PATH
  # Defaults for Open MPI: more ranks than cores, and root.
  export PRTE_MCA_rmaps_default_mapping_policy=${PRTE_MCA_rmaps_default_mapping_policy:-:oversubscribe}
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
}
