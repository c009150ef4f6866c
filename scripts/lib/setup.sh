# shellcheck shell=bash
# Installs the pinned environments into the user's cache folder, once each.

root=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${LOCKSTEP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/lockstep}

# shellcheck source=scripts/lib/download.sh
source "$root/scripts/lib/download.sh"

micromamba_version=2.9.0-0
micromamba_sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
micromamba_url=${LOCKSTEP_MICROMAMBA_URL:-https://github.com/mamba-org/micromamba-releases/releases/download/$micromamba_version/micromamba-linux-64}

# Prints the package manager to use, fetching micromamba when the machine has none.
package_manager() {
  local name own="$cache/micromamba-$micromamba_version/micromamba"
  for name in micromamba mamba conda; do
    type -P "$name" && return
  done
  if [[ ! -x $own ]]; then
    say "Fetching micromamba $micromamba_version"
    download_checked "$micromamba_url" "$own" "$micromamba_sha256"
    chmod +x -- "$own"
  fi
  printf '%s\n' "$own"
}

# install_once FOLDER WHAT INSTALLER [ARGUMENT...]: prints FOLDER, after running `INSTALLER FOLDER ARGUMENT...`
# unless an earlier call has finished that.
install_once() {
  local folder=$1 what=$2 installer=$3
  shift 3
  if [[ ! -e $folder/.complete ]]; then
    [[ $(uname -sm) == "Linux x86_64" ]] ||
      fail 1 "the pinned environments are for Linux on x86-64; see docs/installing.md for plain CMake"
    mkdir -p -- "$cache" || fail 1 "cannot write to $cache; set LOCKSTEP_CACHE to another folder"
    (
      flock 9 || true # Some network file systems have no locks.
      [[ -e $folder/.complete ]] && exit
      say "Installing $what into $folder (once; a minute or two)"
      rm -rf -- "$folder"
      if ! ("$installer" "$folder" "$@") >"$folder.log" 2>&1; then
        tail -n 30 -- "$folder.log" >&2
        fail 1 "could not install $what; the whole log is $folder.log"
      fi
      touch -- "$folder/.complete"
    ) 9>"$folder.lock" || exit
  fi
  printf '%s\n' "$folder"
}

install_packages() {
  local prefix=$1 file=$2 manager packages
  manager=$(package_manager) || return
  mapfile -t packages < <(sed -n 's/^  - //p' -- "$file")
  "$manager" create --yes --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
}

# environment FILE: prints the prefix that holds FILE's packages, installing them if need be.
# The prefix is named after the file's hash, so an edited file gets a new one.
environment() {
  install_once "$cache/${1%.yml}-$(grep -v '^#' -- "$root/$1" | sha256sum | cut -c 1-12)" "$1" install_packages "$root/$1"
}
