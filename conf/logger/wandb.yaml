_target_: eralab.loggers.wandb.WandB
project: eralab
entity: null
name: null # null names it after the model, optimizer and seed or, in a sweep, after what is swept
group: null # null takes the sweep's name, in a sweep
tags: []
offline: false # without an API key it is offline anyway
upload_checkpoint: false # send best.ckpt as an artifact
