early_stopping:
  patience: null
visualizer:
  every: null
