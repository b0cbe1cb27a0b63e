# @package _global_
# Our most accurate MNIST recipe, which trains in about three minutes on two cores. It uses test-time augmentation.
defaults:
  - override /model: deep_cnn
  - override /optimizer: muon
  - override /schedule: cosine

data:
  batch_size: 250
  augment: {shift: 2, rotation: 12, scale: 0.12, shear: 10, elastic: 0.8}
module:
  label_smoothing: 0.1
optimizer:
  lr: 0.01
  weight_decay: 0.1
  iterations: 3
schedule:
  epochs: 14
trainer:
  check_val_every_n_epoch: 14 # the rate ends at 0, and picking among late epochs would pick noise
tta:
  shift: 1
