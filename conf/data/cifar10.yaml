_target_: eralab.data.cifar10
