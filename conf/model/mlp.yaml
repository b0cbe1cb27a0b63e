# The network of the YANN toolbox's multi-layer tutorial. On MNIST: 1,276,810 parameters.
_target_: eralab.models.Network
layers:
  fc1: {type: dense, units: 800, activation: relu, regularize: true}
  fc2: {type: dense, units: 800, activation: relu, regularize: true}
  out: {type: classifier}
