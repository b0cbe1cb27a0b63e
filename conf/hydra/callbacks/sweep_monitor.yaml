# Checks a grid before it starts, names its folders, shows each failure at once, and ends with a table.
sweep_monitor:
  _target_: eralab.sweeps.grid.SweepMonitor
