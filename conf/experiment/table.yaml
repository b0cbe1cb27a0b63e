# @package _global_
# A small network for a table of features: eralab train experiment=table data.path=FILE
defaults:
  - override /data: local
  - override /model: table_mlp
  - override /optimizer: adamw
  - override /schedule: cosine

monitor: val/loss # on a few dozen validation rows, accuracy is mostly ties and luck
optimizer:
  lr: 3e-3
  weight_decay: 0.3
schedule:
  epochs: 30
trainer:
  precision: 32-true
