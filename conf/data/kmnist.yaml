_target_: eralab.data.kmnist
