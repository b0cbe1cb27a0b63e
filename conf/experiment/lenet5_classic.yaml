# @package _global_
# LeCun et al. (1998) report 99.05% without distortions, from all 60,000 digits. This recipe is ours.
# It trains on 50,000, also without distortions.
defaults:
  - override /model: lenet5_classic
  - override /optimizer: adamw
  - override /schedule: one_cycle

data:
  batch_size: 125
module:
  label_smoothing: 0.1
optimizer:
  lr: 0.01
  weight_decay: 0.1
schedule:
  epochs: 20
