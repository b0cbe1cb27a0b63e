# The layout of airbench (Jordan, 2024, arXiv 2404.00498), with narrower layers. Global pooling lets its images grow.
_target_: eralab.models.Network
init: identity # a deep network then starts out as a shallow one, which learns sooner
layers:
  whiten: {type: whiten, kernel: 2, activation: gelu}
  a1: {type: conv, filters: 48, kernel: 3, border: same, bias: false, pool: 2, pool_first: true, batch_norm: true, activation: gelu}
  a2: {type: conv, filters: "${..a1.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: gelu}
  b1: {type: conv, filters: 160, kernel: 3, border: same, bias: false, pool: 2, pool_first: true, batch_norm: true, activation: gelu}
  b2: {type: conv, filters: "${..b1.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: gelu}
  c1: {type: conv, filters: 256, kernel: 3, border: same, bias: false, pool: 2, pool_first: true, batch_norm: true, activation: gelu}
  c2: {type: conv, filters: "${..c1.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: gelu}
  peak: {type: global_pool, mode: max}
  out: {type: classifier, init: zeros}
