# @package _global_
# The multi-layer tutorial of the YANN toolbox. Published: 97.86%.
# Its penalties (module.l1=1e-4 module.l2=2e-4) are left out, because the run validates better without them.
defaults:
  - override /model: mlp
  - override /optimizer: rmsprop
  - override /schedule: eras

data:
  batch_size: 500
  shuffle: false
  normalize: unit
model:
  init: 0.01
module:
  max_norm: 3.872983346207417 # sqrt(15)
optimizer:
  lr: 0.01
  momentum: {start: 0.9, end: 0.95, epochs: 30}
  nesterov: false
  damped: true
schedule:
  epochs: [20, 20]
  factors: [1, 0.1]
  anneal: 0.05
callbacks:
  early_stopping:
    patience: 2
trainer:
  check_val_every_n_epoch: 2
