_target_: eralab.optim.Adagrad
lr: 0.005
eps: 1e-10
momentum: 0.0
nesterov: false
damped: false
