# A network that reaches 99% on MNIST in a second. A stride takes the place of pooling, which is slow on a CPU.
_target_: eralab.models.Network
layers:
  conv1: {type: conv, filters: 32, kernel: 7, stride: 3, activation: relu}
  conv2: {type: conv, filters: 32, kernel: 3, activation: relu}
  fc: {type: dense, units: 128, bias: false, batch_norm: true, activation: relu}
  out: {type: classifier}
