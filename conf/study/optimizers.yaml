# eralab study optimizers
overrides: # for every run; the command line adds to these
  - model=tiny_mlp
  - schedule=cosine
  - schedule.epochs=3

methods: # each is tuned on validation, over lists of values or over ranges such as {low: 1e-4, high: 0.1, log: true}
  SGD: {overrides: [optimizer=sgd], tune: {optimizer.lr: [0.03, 0.1, 0.3, 1]}}
  Adagrad: {overrides: [optimizer=adagrad], tune: {optimizer.lr: [0.003, 0.01, 0.03, 0.1]}}
  Adadelta: {overrides: [optimizer=adadelta], tune: {optimizer.lr: [0.3, 1, 3, 10]}}
  RMSProp: {overrides: [optimizer=rmsprop], tune: {optimizer.lr: [3e-4, 0.001, 0.003, 0.01]}}
  Adam: {overrides: [optimizer=adam], tune: {optimizer.lr: [0.001, 0.003, 0.01, 0.03]}}
  AdamW: {overrides: [optimizer=adamw], tune: {optimizer.lr: [0.001, 0.003, 0.01, 0.03]}}
  Muon: {overrides: [optimizer=muon], tune: {optimizer.lr: [0.001, 0.003, 0.01, 0.03]}}

baseline: SGD # the others are tested against it
seeds: 5 # for each method's chosen setting; tuning uses none of them
