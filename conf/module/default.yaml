_target_: eralab.classifier.Classifier
loss: cross_entropy # or hinge
label_smoothing: 0.0
class_weights: null # one number for each class, or balanced
l1: 0.0 # penalties on the weights of layers marked `regularize`
l2: 0.0
max_norm: null # a limit on the norm of each dense unit's incoming weights
ema: null # the decay of a weight average, such as 0.999
compile: false # torch.compile; on a CPU it rarely repays its start-up
metrics: null # for each validation, beside the monitor: such as [f1,auroc]; docs/metrics.md adds any of torchmetrics
