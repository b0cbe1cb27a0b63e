early_stopping:
  patience: null
