# The dense network that the same lecture sets beside tiny_cnn. On MNIST: 210,240 weights.
_target_: eralab.models.Network
layers:
  fc1: {type: dense, units: 225, activation: relu, regularize: true}
  fc2: {type: dense, units: 144, activation: relu, regularize: true}
  out: {type: classifier}
