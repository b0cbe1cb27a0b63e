defaults:
  - default
  - _self_

devices: auto # every CUDA GPU; without any, two CPU processes
