# Each era after the first restarts from the best weights, at no more than its factor times optimizer.lr.
_target_: eralab.optim.Eras
epochs: [4, 2]
factors: [1, 0.1]
anneal: 0.05 # the rate falls by this part after every epoch
