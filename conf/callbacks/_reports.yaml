norms: # of each layer's weights and gradients, for the report
  _target_: eralab.reports.norms.Norms
visualizer: # pictures of inputs, filters, activations and mistakes, in the run's pictures/ and in its logger
  _target_: eralab.reports.visualizer.Visualizer
  every: auto # epochs, and the last; auto is 5 with a logger, and off without; null is off
  upload_samples: false # whether pictures that show your own data may go to W&B
report: # report.html; the top-level key `report` says when
  _target_: eralab.reports.callback.Report
