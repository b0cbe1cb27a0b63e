_target_: eralab.data.fashion_mnist
