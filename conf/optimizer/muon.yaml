_target_: eralab.optim.Muon
lr: 0.005
betas: [0.9, 0.99]
weight_decay: 0.01
iterations: 5 # of Newton-Schulz
