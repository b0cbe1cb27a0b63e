# Your own files: eralab train data=local data.path=PATH. docs/data.md lists what is read.
_target_: eralab.data.local
path: null
shape: null # of a sample, channels first, such as [3,64,64]; null infers it
channels: auto # which axis of an array holds them: first, last or none
label: null # a table's label column, by name or by number from 0; null finds it
classes: null # their order or, for labels 0, 1, ..., their names
handwriting: null # whether `eralab predict` should bring photos to the data's form; null tells by looking
ignore: null # columns that are not inputs, beside those that identify rows or subjects
keep: null # columns that are inputs, though they look like identifiers
group: auto # rows that share this column's value stay in one split; auto takes an identifier that repeats; null is off
skip_unreadable: false # go on without damaged images
batch_size: auto # 16 to 256, by the number of samples
