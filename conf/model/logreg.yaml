# Logistic regression. On MNIST: 7,850 parameters.
_target_: eralab.models.Network
layers:
  out: {type: classifier, regularize: true}
