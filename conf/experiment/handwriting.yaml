# @package _global_
# For reading real drawings, scans and photos of digits: see docs/using.md. It needs no download.
defaults:
  - override /data: restyled_mnist
  - override /model: deep_cnn
  - override /optimizer: muon
  - override /schedule: cosine

data:
  augment: {shift: 2, rotation: 15, scale: 0.15, shear: 15, elastic: 0.8}
module:
  label_smoothing: 0.1
optimizer:
  lr: 0.015
  betas: [0.8, 0.99]
  weight_decay: 0.2
  iterations: 3
schedule:
  epochs: 5
trainer:
  check_val_every_n_epoch: 1000 # so only at the end, since the rate ends at 0 and no earlier epoch is better
