# Any model of the timm library, at its own input size and normalisation, under a new head.
_target_: eralab.models.timm.Timm
name: resnet18
pretrained: false # true downloads its weights from Hugging Face
size: null # another input size, for a model that can take one
# Any other key goes to timm.create_model, as in +model.drop_path_rate=0.1.
