# @package _global_
# One epoch under a profiler, whose table goes into the run's folder.
test: false
trainer:
  max_epochs: 1
  profiler: simple
