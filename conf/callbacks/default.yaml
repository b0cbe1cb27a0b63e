# These come on top of _base.yaml. A new entry is any Lightning callback, named by its _target_.
early_stopping:
  # Validations without a new best before the era ends or, in the last era, training stops.
  patience: auto # auto is 5, and off under cosine, linear and one_cycle; null is off
