defaults:
  - _self_
  - data: mnist
  - model: lenet5
  - module: default
  - optimizer: rmsprop
  - schedule: eras
  - callbacks/_base
  - callbacks/_reports # delete this line if you delete src/eralab/reports/
  - callbacks: default
  - trainer: default
  - logger: null # wandb or tensorboard, beside the local files
  - experiment: null # a complete recipe, which overrides the groups above
  - debug: null
  - override hydra/callbacks: sweep_monitor # delete this line if you delete src/eralab/sweeps/
  - override hydra/job_logging: console
  - override hydra/hydra_logging: none

seed: 0 # null draws one and records it
monitor: val/acc # what makes an epoch the best: any logged value, or val/ and a built-in metric; null keeps the last
monitor_mode: auto # min or max; auto knows the usual names
test: auto # whether to score the best epoch on the test set; auto does, except in cross-validation
report: auto # whether training ends by writing report.html; auto does, except in a sweep
checkpoint_minutes: 10 # how often last.ckpt is also written within an epoch; null is only between epochs
init_from: null # a run or checkpoint to take the first weights from and, unless you choose one, the model
freeze:
  layers: [] # ids of layers that do not train
  until_era: null # the era in which they thaw; null is never
param_groups: # for any optimizer
  factors: null # of optimizer.lr, by layer: {body: 0.1}
  layer_decay: null # each layer's rate is this times the next one's
  decay_weights_only: null # true spares norms and biases the weight decay
tta: # test-time augmentation, for the test, eval, predict and export, but not for validation during training
  shift: 0 # also show each image moved by this many pixels in four directions
  flip: false # also show mirrors

# These hold for every data set. A file in data/ adds its source and may change them.
data:
  batch_size: 250 # over all devices together
  shuffle: true
  normalize: standard # standard (by the training split's mean and deviation), unit (0 to 1), none or {mean, std}
  split_seed: 0 # splits, folds and fractions follow this, never `seed`
  fraction: 1.0 # train on this part of each class
  val_fraction: null # of the training samples, for a split that the data lacks; null is a tenth, and 0 trains on all
  test_fraction: null # 0 is no test
  folds: null # cross-validation: how many folds, and which one validates
  fold: null
  augment: # for training images only; see docs/training.md
    shift: 0
    rotation: 0.0
    scale: 0.0
    shear: 0.0
    elastic: 0.0
    elastic_sigma: 4.0
    flip: 0.0
    erase: 0.0
    crop: null
    jitter: null
    policy: null
    fill: null
    sizes: null

hydra:
  output_subdir: null # eralab writes the run's files, once it has made sure that the folder is free
  job:
    name: train
  run:
    dir: ${new_folder:${oc.select:hydra.runtime.choices.model,run}} # under runs/
  sweep:
    dir: ${new_folder:sweep}
    subdir: ${job_name:} # such as model-mlp_seed-0
