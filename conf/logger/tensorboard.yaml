_target_: eralab.tracking.tensorboard.TensorBoard
