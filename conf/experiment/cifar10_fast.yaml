# @package _global_
# CIFAR-10 near the record recipe's accuracy, in half its time on a CPU without bf16: see docs/results.md.
# It uses test-time augmentation.
defaults:
  - override /data: cifar10
  - override /model: whitened_cnn
  - override /optimizer: muon
  - override /schedule: linear

data:
  batch_size: 500
  augment:
    shift: 2
    fill: reflect
    flip: alternate
    sizes: [18, 26] # and then the full 32
module:
  label_smoothing: 0.2
optimizer:
  lr: 0.02
  betas: [0.7, 0.99]
  weight_decay: 0.35
  iterations: 3
param_groups:
  factors: {out: 0.1}
  decay_weights_only: true
schedule:
  epochs: 21
  warmup: 0.03
trainer:
  check_val_every_n_epoch: 1000 # so only at the end, since the rate ends at 0 and no earlier epoch is better
tta:
  flip: true
