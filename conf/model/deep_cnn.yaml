# A residual network for accuracy on small images, sized to train in minutes on a CPU.
# Its first layer has a stride, since a CPU spends more on moving full-size maps than on computing them.
_target_: eralab.models.Network
layers:
  stem: {type: conv, filters: 32, kernel: 4, stride: 2, border: 1, bias: false, batch_norm: true, activation: relu}
  a1: {type: conv, filters: 48, kernel: 3, border: same, bias: false, batch_norm: true, activation: relu}
  a2: {type: conv, filters: 64, kernel: 3, border: same, bias: false, batch_norm: true, activation: relu, pool: 2}
  b1: {type: conv, filters: "${..a2.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: relu}
  b2: {type: conv, filters: "${..a2.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: relu}
  b: {type: merge, origin: [a2, b2]}
  c: {type: conv, filters: 128, kernel: 3, bias: false, batch_norm: true, activation: relu}
  mean: {type: global_pool}
  out: {type: classifier}
