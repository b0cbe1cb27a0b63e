early_stopping:
  # Validations without a new best before the era ends or, in the last era, training stops.
  patience: auto # auto is 5, and off under cosine and one_cycle; null is off

visualizer: # pictures of inputs, filters, activations and mistakes, in the run's pictures/ and in its logger
  every: auto # epochs, and the last; auto is 5 with a logger, and off without; null is off
  upload_samples: false # whether pictures that show your own data may go to W&B

# Any other entry is a Lightning callback, named by its _target_.
