# @package _global_
# Our most accurate Fashion-MNIST recipe, which trains in about 20 minutes on two cores. It uses test-time augmentation.
defaults:
  - override /data: fashion_mnist
  - override /model: wide_cnn
  - override /optimizer: muon
  - override /schedule: linear

data:
  batch_size: 250
  augment:
    shift: 1
    flip: alternate
    erase: 0.5
    sizes: [20, 24] # and then the full 28
module:
  label_smoothing: 0.1
optimizer:
  lr: 0.008
  betas: [0.8, 0.99]
  weight_decay: 0.2
  iterations: 3
param_groups:
  factors: {out: 0.25}
  decay_weights_only: true
schedule:
  epochs: 22
  warmup: 0.03
trainer:
  check_val_every_n_epoch: 1000 # so only at the end, since the rate ends at 0 and no earlier epoch is better
tta:
  shift: 1
  flip: true
