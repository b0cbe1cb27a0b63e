_target_: eralab.optim.Constant
epochs: 6
