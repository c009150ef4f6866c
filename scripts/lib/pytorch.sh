# shellcheck shell=bash
# Installs PyTorch's own wheel, for building and testing Lockstep's. Source setup.sh first.
# shellcheck disable=SC2154 # setup.sh sets root and cache.

default_torch=2.11.0

# new_venv FOLDER: an empty virtual environment. pip_in FOLDER ARGUMENT...: pip, acting on it.
new_venv() { "$(environment environment-wheel.yml)/bin/python" -m venv --clear --without-pip "$1"; }
pip_in() { "$(environment environment-wheel.yml)/bin/python" -m pip --python "$1/bin/python" "${@:2}"; }

# torch_version VERSION: prints it, or for "latest" the newest release in pip's package index.
torch_version() {
  local version=$1
  if [[ $version == latest ]]; then
    version=$("$(environment environment-wheel.yml)/bin/python" -m pip index versions torch | sed -n '1s/.*(\(.*\))/\1/p') ||
      fail 1 "pip could not list PyTorch's releases; give --torch a version"
  fi
  [[ $version =~ ^([0-9]+)\.([0-9]+)(\.[0-9][0-9a-z.]*)?(\+[0-9a-z.]+)?$ ]] ||
    fail 2 "--torch takes a version such as $default_torch or $default_torch+cu128, or latest; not '$1'"
  ((10#${BASH_REMATCH[1]} * 100 + 10#${BASH_REMATCH[2]} >= 210)) || fail 2 "Lockstep needs PyTorch 2.10 or later, not $version"
  printf '%s\n' "$version"
}

# pytorch_fact FOLDER NAME: the version or cuda of that environment's PyTorch.
pytorch_fact() {
  "$1/bin/python" "$root/harness/python/lockstep_bench/pytorch.py" |
    "$1/bin/python" -c 'import json, sys; print(json.load(sys.stdin)["build"][sys.argv[1]])' "$2"
}

install_pytorch() {
  local folder=$1 version=$2 cuda found
  new_venv "$folder" || return
  # PyPI's build reports itself as 2.11.0+cu130, but is listed there as 2.11.0.
  pip_in "$folder" install --no-compile "torch==$version" ||
    { [[ $version == *+* ]] && pip_in "$folder" install --no-compile "torch==${version%+*}"; } || return
  found=$(pytorch_fact "$folder" version) || return
  if [[ $version == *+* && $found != "$version" ]]; then
    say "pip's index has $found, not $version. Set PIP_EXTRA_INDEX_URL to PyTorch's own index for ${version#*+}."
    return 1
  fi
  # PyTorch's dependencies lack two of CUDA's headers.
  cuda=$(pytorch_fact "$folder" cuda) || return
  case $cuda in
    "") ;;
    12.*) pip_in "$folder" install --no-deps "nvidia-cuda-nvcc-cu12==$cuda.*" "nvidia-cuda-cccl-cu12==$cuda.*" ;;
    *) pip_in "$folder" install --no-compile "torch==${version%+*}" "cuda-toolkit[crt,cccl]==$cuda.*" ;;
  esac
}

# pytorch_environment VERSION: prints the folder of an environment with that PyTorch and the headers to build against it.
pytorch_environment() {
  install_once "$cache/pytorch-$1" "PyTorch $1" install_pytorch "$1"
}
