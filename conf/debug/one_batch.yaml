# @package _global_
# One batch of training and one of validation: does it run at all?
test: false
trainer:
  max_epochs: 1
  limit_train_batches: 1
  limit_val_batches: 1
