# Your own files: eralab train data=local data.path=PATH. docs/data.md lists what is read.
_target_: eralab.data.local
path: null
shape: null # of a sample, channels first, such as [3,64,64]; null infers it
channels: auto # which axis of an array holds them: first, last or none
label: null # a table's label column, by name or by number from 0; null finds it
classes: null # their order or, for labels 0, 1, ..., their names
handwriting: null # whether `eralab predict` should bring photos to the data's form; null tells by looking
