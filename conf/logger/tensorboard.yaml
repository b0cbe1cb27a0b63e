_target_: eralab.loggers.tensorboard.TensorBoard
