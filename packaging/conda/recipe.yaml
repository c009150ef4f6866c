# rattler-build build --recipe packaging/conda --channel conda-forge
# For GPUs, add --variant cuda=13.0 (or 12.9), and set CONDA_OVERRIDE_CUDA to the same where there is no driver.
context:
  flavour: ${{ "cpu" if cuda == "none" else "cuda" ~ (cuda | replace(".", "")) }}
  libtorch_spec: ${{ "2.13.0.* cpu_mkl*" if cuda == "none" else "2.10.0.* " ~ flavour ~ "*" }}

package:
  name: lockstep
  version: 0.1.0

source:
  path: ../..

build:
  string: ${{ flavour }}_h${{ hash }}_0
  script:
    - cmake -S . -B build-package -G Ninja ${CMAKE_ARGS} -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX" -DLOCKSTEP_PYTHON="$PREFIX/bin/python3" -DLOCKSTEP_CUDA=${{ "OFF" if cuda == "none" else "ON" }}
    - cmake --build build-package --parallel "$CPU_COUNT"
    - cmake --install build-package

requirements:
  build:
    - gxx_linux-64 14.*
    - sysroot_linux-64 2.28.*
    - cmake
    - ninja
    - pkg-config
    - esbuild
    - libgomp
  host:
    - libtorch ${{ libtorch_spec }}
    - if: cuda != "none"
      then:
        - cuda-cudart-dev
        - cuda-crt-dev_linux-64
        - cuda-nvtx-dev
        - libcublas-dev
        - libcusparse-dev
        - libcusolver-dev
        - nccl
    - openmpi 5.0.*
    - cxxopts 3.2.*
    - eigen
    - fmt
    - giflib
    - libarchive
    - libiconv
    - libboost-headers
    - libjpeg-turbo
    - libpng
    - libtiff
    - libwebp-base
    - libzip
    - nlohmann_json
    - simdjson
    - yaml-cpp
    - zlib
    - python 3.12.*
    - vl-convert-python 1.9.*
  run:
    - libtorch ${{ libtorch_spec }}
    - python >=3.10
    - vl-convert-python 1.9.*

tests:
  - script:
      - export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
      - lockstep-sweep --config resnet.yaml --workers 1,2 --backends gloo,mpi --set train.max_steps=8 --output runs
      - analyzer speedup runs --strict
      - analyzer report runs
      - analyzer plot runs --mlbench
      - lockstep-check --only cpu,gpu,gloo,mpi,nccl-one-rank

about:
  summary: A benchmark harness for distributed training that says why scaling was lost
