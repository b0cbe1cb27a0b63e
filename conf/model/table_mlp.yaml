# For a table's features. The classifier also sees them directly, so a linear rule is easy to learn.
_target_: eralab.models.Network
layers:
  fc1: {type: dense, units: 128, activation: relu, dropout: 0.3}
  fc2: {type: dense, units: 64, activation: relu, dropout: 0.3}
  direct: {type: dense, origin: input, units: 64}
  both: {type: merge, origin: [fc2, direct]}
  out: {type: classifier}
