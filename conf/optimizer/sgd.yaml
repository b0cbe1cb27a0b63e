_target_: eralab.optim.SGD
lr: 0.03
momentum: 0.9
nesterov: true
damped: false
