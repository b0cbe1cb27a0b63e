# A small residual network (He et al., 2016), written as a graph. Global pooling lets it take any input size.
_target_: eralab.models.Network
layers:
  stem: {type: conv, filters: 16, kernel: 3, border: same, bias: false, batch_norm: true, activation: relu, pool: 2}
  a1: {type: conv, filters: 16, kernel: 3, border: same, bias: false, batch_norm: true, activation: relu, regularize: true}
  a2: {type: conv, filters: 16, kernel: 3, border: same, bias: false, batch_norm: true, regularize: true}
  a: {type: merge, origin: [stem, a2], mode: add, activation: relu}
  b1: {type: conv, filters: 48, kernel: 3, stride: 2, border: same, bias: false, batch_norm: true, activation: relu, regularize: true}
  b2: {type: conv, filters: 48, kernel: 3, border: same, bias: false, batch_norm: true, regularize: true}
  skip: {type: conv, origin: a, filters: 48, kernel: 1, stride: 2, bias: false, batch_norm: true}
  b: {type: merge, origin: [skip, b2], mode: add, activation: relu}
  mean: {type: global_pool}
  out: {type: classifier}
