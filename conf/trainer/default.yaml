# Any other argument of Lightning's Trainer can be added, as in +trainer.max_steps=1000.
accelerator: auto # a CUDA GPU, else Apple's MPS, else the CPU
devices: 1 # a number, or a list of GPUs
num_nodes: null # torchrun and srun set it
precision: auto # for a Classifier, bf16-mixed where that is native, 16-mixed on older tensor cores, else 32-true
max_epochs: null # null takes the schedule's length
check_val_every_n_epoch: 1
accumulate_grad_batches: 1
gradient_clip_val: null
gradient_clip_algorithm: norm # or value
limit_train_batches: null # a number of batches, or a fraction
limit_val_batches: null
num_sanity_val_steps: 0
log_every_n_steps: 50
deterministic: false # a CPU repeats its bits without it
detect_anomaly: false
find_unused_parameters: false # for several devices, if some weights get no gradient
profiler: null # simple, advanced or pytorch
