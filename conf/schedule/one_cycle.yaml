_target_: eralab.optim.OneCycle
epochs: 6
warmup: 0.3 # the rate peaks at optimizer.lr after this part of all steps
start: 0.04 # times optimizer.lr
final: 4e-6
