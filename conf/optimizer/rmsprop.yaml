# YANN's RMSProp, with epsilon inside the root. It is not torch.optim.RMSprop.
_target_: eralab.optim.RMSProp
lr: 3e-4
rho: 0.9
eps: 1e-8
momentum: {start: 0.65, end: 0.97, epochs: 30} # a ramp; a number holds it constant, and 0 turns it off
nesterov: true # false: Polyak
damped: false
