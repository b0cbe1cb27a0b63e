# From Jyri Kivinen's lecture on convolutional networks (Aalto University, CS-E4050). On MNIST: 11,665 weights.
_target_: eralab.models.Network
layers:
  conv1: {type: conv, filters: 9, kernel: 5, border: same, activation: relu, pool: 2, regularize: true}
  conv2: {type: conv, filters: 16, kernel: 5, border: same, activation: relu, pool: 2, regularize: true}
  out: {type: classifier}
