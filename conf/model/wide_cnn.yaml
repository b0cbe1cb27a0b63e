# A residual network for small images that does most of its work on small, wide maps, where a CPU is quickest.
# Global pooling lets its images grow.
_target_: eralab.models.Network
init: identity # a deep network then starts out as a shallow one, which learns sooner
layers:
  stem: {type: conv, filters: 24, kernel: 3, border: same, bias: false, batch_norm: true, activation: gelu}
  a1: {type: conv, filters: 48, kernel: 3, border: same, stride: 2, bias: false, batch_norm: true, activation: gelu}
  a2: {type: conv, filters: "${..a1.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: gelu}
  b1: {type: conv, filters: 128, kernel: 3, border: same, bias: false, pool: 2, pool_first: true, batch_norm: true, activation: gelu}
  b2: {type: conv, filters: "${..b1.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: gelu}
  b3: {type: conv, filters: "${..b1.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: gelu}
  b: {type: merge, origin: [b1, b3]}
  c1: {type: conv, filters: 192, kernel: 3, border: same, bias: false, pool: 2, pool_first: true, batch_norm: true, activation: gelu}
  c2: {type: conv, filters: "${..c1.filters}", kernel: 3, border: same, bias: false, batch_norm: true, activation: gelu}
  peak: {type: global_pool, mode: max}
  out: {type: classifier, init: zeros}
