# Every run has these. Another file in this folder adds to them, or changes their keys.
seeding: # each epoch's randomness follows from the seed, so a resumed run repeats it
  _target_: eralab.callbacks.seeding.Seeding
signals: # Ctrl-C, SIGTERM and SIGUSR1 stop all ranks at the same batch
  _target_: eralab.callbacks.signals.StopOnSignal
validation: # the last weights of a run or an era are always validated
  _target_: eralab.callbacks.validation.ValidateAtEnd
history: # a row of metrics for each epoch, and the best epoch by `monitor`
  _target_: eralab.callbacks.history.History
eras: # sets the rate by `schedule`, and rolls back to the best weights
  _target_: eralab.callbacks.eras.Eras
early_stopping:
  _target_: eralab.callbacks.early_stopping.EarlyStopping
features: # a frozen beginning of the network is computed once for each sample; null is off
  _target_: eralab.callbacks.features.ReuseFeatures
predictions: # the best epoch's answer for each validation and test sample; null is off
  _target_: eralab.callbacks.predictions.Predictions
checkpoint: # last.ckpt, best.ckpt, metrics.csv and summary.json
  _target_: eralab.callbacks.checkpoint.Checkpoint
within_epoch: # last.ckpt between two steps, every checkpoint_minutes and on a signal
  _target_: eralab.callbacks.within_epoch.SaveWithinEpoch
progress:
  _target_: eralab.callbacks.progress.Progress
tracking: # gives eralab's loggers each epoch's row, and the run's outcome
  _target_: eralab.callbacks.tracking.Tracking
