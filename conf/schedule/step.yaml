_target_: eralab.optim.Step
epochs: 6
every: 2 # epochs
factor: 0.3
