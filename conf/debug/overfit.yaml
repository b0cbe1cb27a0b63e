# @package _global_
# The same batch, again and again. A sound model and optimizer drive train/acc to 1.
defaults:
  - override /schedule: constant
  - override /callbacks: none

test: false
data:
  batch_size: 32
  shuffle: false
trainer:
  max_epochs: 60
  limit_train_batches: 1
  limit_val_batches: 1
  check_val_every_n_epoch: 10
