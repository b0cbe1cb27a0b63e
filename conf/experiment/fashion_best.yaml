# @package _global_
# Our most accurate Fashion-MNIST recipe, which trains in a quarter of an hour on two cores. It uses test-time augmentation.
defaults:
  - override /data: fashion_mnist
  - override /model: deep_cnn
  - override /optimizer: muon
  - override /schedule: cosine

data:
  batch_size: 250
  augment: {shift: 1, flip: 0.5, erase: 0.5}
model:
  layers:
    stem: {filters: 32}
    a1: {filters: 32}
    a2: {filters: 96}
    c: {filters: 128}
    d: {filters: 192}
module:
  label_smoothing: 0.1
optimizer:
  lr: 0.005
  weight_decay: 0.2
  iterations: 3
schedule:
  epochs: 36
trainer:
  check_val_every_n_epoch: 6
tta:
  shift: 1
  flip: true
