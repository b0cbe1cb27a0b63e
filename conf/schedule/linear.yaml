_target_: eralab.optim.Linear
epochs: 6
warmup: 0.05 # this part of all steps
final: 0.0 # times optimizer.lr
