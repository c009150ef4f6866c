# What builds the wheel. LibTorch and CUDA come from PyTorch's own wheel, which scripts/wheel installs.
name: lockstep-wheel
channels: [conda-forge, nodefaults]
dependencies:
  - gxx_linux-64=14.4.0
  - sysroot_linux-64=2.28
  - ninja=1.13.2
  - ccache=4.14
  - pkg-config=0.29.2
  - cxxopts=3.2.1
  - eigen=5.0.1
  - esbuild=0.28.0
  - fmt=12.1.0
  - giflib=5.2.2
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
  - pip
  - wheel
  - patchelf
  # The build without ICU, which alone would be larger than the rest of the wheel. CMake needs ICU, so pip brings it.
  - libxml2-16=2.15.4=hbdfff7e*
