# rattler-build build --recipe packaging/conda --channel conda-forge
package:
  name: lockstep
  version: 0.1.0

source:
  path: ../..

build:
  script:
    - cmake -S . -B build-package -G Ninja ${CMAKE_ARGS} -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX" -DLOCKSTEP_PYTHON="$PREFIX/bin/python3"
    - cmake --build build-package --parallel "$CPU_COUNT"
    - cmake --install build-package

requirements:
  build:
    - gxx_linux-64 14.*
    - sysroot_linux-64 2.28.*
    - cmake
    - ninja
    - pkg-config
    - libgomp
  host:
    - libtorch 2.13.0.* cpu_mkl*
    - openmpi 5.0.*
    - cxxopts 3.2.*
    - fmt
    - giflib
    - libarchive
    - libboost-headers
    - libjpeg-turbo
    - libpng
    - libtiff
    - libwebp-base
    - libzip
    - nlohmann_json
    - yaml-cpp
    - zlib
    - python 3.12.*
    - vl-convert-python 1.9.*
  run:
    - libtorch 2.13.0.* cpu_mkl*
    - vl-convert-python 1.9.*

tests:
  - script:
      - export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
      - lockstep-sweep --config resnet.yaml --workers 1,2 --backends gloo,mpi --set train.max_steps=8 --output runs
      - analyzer speedup runs --strict
      - analyzer report runs
      - analyzer plot runs --mlbench

about:
  summary: A benchmark harness for distributed training that says why scaling was lost
