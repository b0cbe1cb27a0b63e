# @package _global_
# Our most accurate MNIST recipe, which trains in under four minutes on two cores. It uses test-time augmentation.
defaults:
  - override /model: deep_cnn
  - override /optimizer: muon
  - override /schedule: cosine

data:
  batch_size: 250
  augment: {shift: 2, rotation: 10, scale: 0.1, shear: 8}
module:
  label_smoothing: 0.1
optimizer:
  lr: 0.006
  weight_decay: 0.1
  iterations: 3
schedule:
  epochs: 17
trainer:
  check_val_every_n_epoch: 17 # the rate ends at 0, and picking among late epochs would pick noise
tta:
  shift: 1
