# The network of the YANN toolbox's convolutional tutorial. On MNIST: 3,832,580 parameters.
_target_: eralab.models.Network
layers:
  conv1: {type: conv, filters: 20, kernel: 5, pool: 3, activation: maxout, regularize: true}
  conv2: {type: conv, filters: 50, kernel: 3, activation: relu, regularize: true}
  fc1: {type: dense, units: 1250, activation: relu, regularize: true}
  fc2: {type: dense, units: 1250, activation: relu, regularize: true}
  out: {type: classifier}
