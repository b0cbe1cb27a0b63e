# AlexNet's pattern for small images: five convolutions, three poolings, two hidden dense layers.
# The sizes are ours, chosen to train on a CPU.
_target_: eralab.models.Network
init: kaiming # eight layers are slow to start from PyTorch's smaller default weights
layers:
  conv1: {type: conv, filters: 16, kernel: 5, border: same, activation: relu, pool: 2, regularize: true}
  conv2: {type: conv, filters: 32, kernel: 3, border: same, activation: relu, pool: 2, regularize: true}
  conv3: {type: conv, filters: 48, kernel: 3, border: same, activation: relu, regularize: true}
  conv4: {type: conv, filters: 48, kernel: 3, border: same, activation: relu, regularize: true}
  conv5: {type: conv, filters: 32, kernel: 3, border: same, activation: relu, pool: 2, regularize: true}
  fc1: {type: dense, units: 256, activation: relu, regularize: true}
  fc2: {type: dense, units: 256, activation: relu, dropout: 0.5, regularize: true}
  out: {type: classifier, init: 0.01}
