# What builds and runs Lockstep on the CPU. The scripts install it by themselves.
name: lockstep
channels: [conda-forge, nodefaults]
dependencies:
  - libtorch=2.13.0=cpu_mkl*
  - openmpi=5.0.11
  - gxx_linux-64=14.4.0
  - sysroot_linux-64=2.28
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - pkg-config=0.29.2
  - cxxopts=3.2.1
  - eigen=5.0.1
  - esbuild=0.28.0
  - fmt=12.1.0
  - giflib=5.2.2
  - gmock=1.17.0
  - gtest=1.17.0
  - libarchive=3.8.9
  - libboost-headers=1.91.0
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  - libtiff=4.7.2
  - libwebp-base=1.6.0
  - libzip=1.12.1
  - nlohmann_json=3.12.0
  - simdjson=4.6.11
  - yaml-cpp=0.8.0
  - zlib=1.3.2
  - python=3.12
  - vl-convert-python=1.9.0
