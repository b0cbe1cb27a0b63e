# The layout of LeCun et al. (1998), with conv2 fully connected and a softmax in place of their RBF units.
# The border makes MNIST 32x32, as in the paper. On MNIST: 61,706 parameters.
_target_: eralab.models.Network
layers:
  conv1: {type: conv, filters: 6, kernel: 5, border: 2, activation: tanh, pool: 2, pool_mode: average, regularize: true}
  conv2:
    type: conv
    filters: 16
    kernel: 5
    activation: tanh
    pool: 2
    pool_mode: ${..conv1.pool_mode} # so model.layers.conv1.pool_mode=max changes both
    regularize: true
  fc1: {type: dense, units: 120, activation: tanh, regularize: true}
  fc2: {type: dense, units: 84, activation: tanh, regularize: true}
  out: {type: classifier}
