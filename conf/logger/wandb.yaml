_target_: eralab.tracking.wandb.WandB
project: eralab
entity: null
name: null # null takes the run folder's name
group: null # null takes the sweep's name, in a sweep
tags: []
offline: false # without an API key it is offline anyway
upload_checkpoint: false # send best.ckpt as an artifact
