# Python for the launch tests, the cross-checks and the benchmark's peers.
# This PyTorch is built on the same LibTorch as environment.yml, which makes it a fair peer.
name: lockstep-test
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch=2.13.0=cpu_mkl*
  - torchvision=0.28.0=cpu*
  - numpy=2
  - pillow=12
  - psutil=7
  - pytest=9.1.1
  - pytest-xdist=3
  - pyyaml=6
  - safetensors=0.8
  - selenium=4
  - transformers=5.17
  - accelerate=1.13
  - pytorch-lightning=2
  - cloudpickle=3
  - dill=0.4
