# @package _global_
# Our most accurate MNIST recipe, which trains in under four minutes on two cores. It uses test-time augmentation.
defaults:
  - override /model: deep_cnn
  - override /optimizer: muon
  - override /schedule: linear

data:
  batch_size: 250
  augment: {shift: 2, rotation: 10, scale: 0.1, shear: 8}
module:
  label_smoothing: 0.1
optimizer:
  lr: 0.015
  betas: [0.8, 0.99]
  weight_decay: 0.3
  iterations: 3
param_groups:
  factors: {out: 0.1}
  decay_weights_only: true
schedule:
  epochs: 8
  warmup: 0.03
trainer:
  check_val_every_n_epoch: 1000 # so only at the end, since picking among late epochs would pick noise
tta:
  shift: 1
