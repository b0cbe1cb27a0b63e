# For a LightningModule that has its own train_dataloader.
_target_: lightning.LightningDataModule
