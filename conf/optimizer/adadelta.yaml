_target_: eralab.optim.Adadelta
lr: 1.0
rho: 0.9
eps: 1e-6
momentum: 0.0
nesterov: false
damped: false
