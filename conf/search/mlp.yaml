# eralab search mlp
trials: 30 # in all, over every process and restart
prune: true
seed: 0 # the sampler's

overrides: # for every trial; the command line adds to these
  - model=tiny_mlp
  - optimizer=adamw
  - schedule.epochs=[6,3]

space: # a range, of whole numbers if both ends are, or a list of choices
  optimizer.lr: {low: 1e-4, high: 3e-2, log: true}
  optimizer.weight_decay: {low: 1e-3, high: 0.3, log: true}
  model.layers.fc1.units: {low: 64, high: 512, log: true}
  model.layers.fc1.dropout: {low: 0.0, high: 0.4}
  model.layers.fc1.activation: [relu, gelu, tanh]
