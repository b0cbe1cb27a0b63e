defaults:
  - default
  - _self_

_target_: eralab.mixup.CutMix
alpha: 1.0
