# After airbench (Jordan, 2024, arXiv 2404.00498). Strides take the place of its first two pools, which saves most of the
# work on large maps, and pays for two residual layers on small ones. Global pooling lets its images grow.
_target_: eralab.models.Network
init: identity # a deep network then starts out as a shallow one, which learns sooner
layers:
  whiten: {type: whiten, kernel: 2, activation: gelu}
  a1: {type: conv, filters: 64, kernel: 3, stride: 2, bias: false, batch_norm: true, activation: gelu}
  a2: {type: conv, filters: "${..a1.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: gelu}
  b1: {type: conv, filters: 160, kernel: 3, stride: 2, bias: false, batch_norm: true, activation: gelu}
  b2: {type: conv, filters: "${..b1.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: gelu}
  b3: {type: conv, filters: "${..b1.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: gelu}
  b: {type: merge, origin: [b1, b3]}
  c1: {type: conv, filters: 192, kernel: 3, border: same, bias: false, pool: 2, pool_first: true, batch_norm: true, activation: gelu}
  c2: {type: conv, filters: "${..c1.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: gelu}
  c3: {type: conv, filters: "${..c1.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: gelu}
  c: {type: merge, origin: [c1, c3]}
  peak: {type: global_pool, mode: max}
  out: {type: classifier, init: zeros}
