early_stopping:
  # Validations without a new best before the era ends or, in the last era, training stops.
  patience: auto # auto is 5, and off under cosine and one_cycle; null is off

# Any other entry is a Lightning callback, named by its _target_.
