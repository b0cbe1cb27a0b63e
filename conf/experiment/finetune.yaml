# @package _global_
# A pretrained model for your own photos: eralab train experiment=finetune data.path=FOLDER
# The first era fits a head on features that are computed once. The second trains every layer, from the best head.
defaults:
  - override /data: local
  - override /model: timm
  - override /optimizer: adamw
  - override /schedule: cosine

data:
  batch_size: 16 # two epochs of a few hundred photos must give enough steps
model:
  pretrained: true
freeze:
  layers: [body]
  until_era: 1
module:
  label_smoothing: 0.1
optimizer:
  lr: 1e-3
  betas: [0.8, 0.999]
param_groups:
  factors: {head: 24}
schedule:
  epochs: [4, 2] # a head that is fitted for longer leaves the second era less to gain
  warmup: 0.1
