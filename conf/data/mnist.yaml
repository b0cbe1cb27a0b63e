_target_: eralab.data.mnist
