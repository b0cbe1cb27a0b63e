# @package _global_
# 99% on MNIST as quickly as a CPU can: one pass over the 50,000.
defaults:
  - override /model: quick_cnn
  - override /optimizer: muon
  - override /schedule: cosine

data:
  batch_size: 500
module:
  label_smoothing: 0.1
optimizer:
  lr: 0.06
  betas: [0.6, 0.9]
  weight_decay: 0.2
  iterations: 3
schedule:
  epochs: 1
  warmup: 0.03
trainer:
  limit_val_batches: 1 # one epoch leaves nothing to choose. Set it to null to compare variants
