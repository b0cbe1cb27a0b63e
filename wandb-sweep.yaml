# A W&B sweep. The agent passes each drawn value to src/train.py as a Hydra override.
#   wandb sweep --project eralab wandb-sweep.yaml
#   wandb agent SWEEP_ID
program: src/train.py
method: bayes
run_cap: 30
metric: {name: val/acc, goal: maximize}
parameters:
  model: {values: [tiny_cnn, tiny_mlp]}
  optimizer.lr: {distribution: log_uniform_values, min: 0.00003, max: 0.003}
  data.batch_size: {values: [100, 250, 500]}
command:
  - ${env}
  - python
  - ${program}
  - logger=wandb
  - test=false # score only the winner on the test set, with `eralab eval`
  - ${args_no_hyphens}
