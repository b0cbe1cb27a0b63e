# @package _global_
defaults:
  - override /model: quick_cnn
  - override /optimizer: muon
  - override /schedule: cosine

data:
  batch_size: 250
module:
  label_smoothing: 0.1
optimizer:
  lr: 0.02
  betas: [0.7, 0.95]
  iterations: 3
schedule:
  epochs: 1
  warmup: 0.1
