# MNIST with flags on 1, bars on 7, tails on 9 and other pens, for reading real handwriting.
_target_: eralab.data.styles.restyled_mnist
