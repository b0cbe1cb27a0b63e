# @package _global_
# The convolutional tutorial of Ragav Venkatesan's YANN toolbox, rule for rule. Published: 98.96%.
defaults:
  - override /model: lenet5
  - override /optimizer: rmsprop
  - override /schedule: eras
  - override /callbacks: none

data:
  batch_size: 500
  shuffle: false
  normalize: unit
model:
  init: 0.01
module:
  max_norm: 3.872983346207417 # sqrt(15)
optimizer:
  lr: 1e-4
  momentum: {start: 0.65, end: 0.97, epochs: 30}
  nesterov: true
schedule:
  epochs: [20, 20]
  factors: [1, 10] # the tutorial asks for a higher rate in its second era, so the annealed one carries on
  anneal: 0.05
