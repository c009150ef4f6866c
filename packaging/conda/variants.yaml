# The package is built for the CPU, unless rattler-build is given --variant cuda=13.0 or cuda=12.9.
cuda:
  - none
