defaults:
  - default
  - _self_

_target_: eralab.mixup.Mixup
alpha: 0.2
