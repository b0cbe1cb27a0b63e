_target_: eralab.optim.Plateau
epochs: 12
patience: 2 # validations without a new best
factor: 0.3
