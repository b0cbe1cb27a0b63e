# Less weight sharing at each depth: a tiled convolution, then a locally connected layer.
_target_: eralab.models.Network
layers:
  tiled: {type: tiled, filters: 12, kernel: 5, tile: 2, activation: relu, pool: 2, regularize: true}
  local: {type: local, filters: 16, kernel: 3, activation: relu, pool: 2, regularize: true}
  out: {type: classifier}
