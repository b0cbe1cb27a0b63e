# @package _global_
# After a Lasagne tutorial: Adam, L2 and batches of 100. Published: 98.53%. The sizes, rate and length are ours.
defaults:
  - override /model: alexnet
  - override /optimizer: adam
  - override /schedule: eras

data:
  batch_size: 100
module:
  l2: 1e-5
schedule:
  epochs: [2, 1]
