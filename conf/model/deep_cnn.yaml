# A residual network for accuracy on small images, sized to train in minutes on a CPU.
# Its full-size layers are narrow, since a CPU spends more on moving such maps than on computing them.
_target_: eralab.models.Network
layers:
  stem: {type: conv, filters: 16, kernel: 3, border: same, bias: false, batch_norm: true, activation: relu}
  a1: {type: conv, filters: 16, kernel: 3, border: same, bias: false, batch_norm: true, activation: relu, pool: 2}
  a2: {type: conv, filters: 64, kernel: 3, border: same, bias: false, batch_norm: true, activation: relu, pool: 2}
  b1: {type: conv, filters: "${..a2.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: relu}
  b2: {type: conv, filters: "${..a2.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: relu}
  b: {type: merge, origin: [a2, b2]}
  c: {type: conv, filters: 96, kernel: 3, bias: false, batch_norm: true, activation: relu}
  d: {type: conv, filters: 128, kernel: 3, bias: false, batch_norm: true, activation: relu}
  out: {type: classifier}
