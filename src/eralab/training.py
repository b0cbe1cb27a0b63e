"""One run, from its configuration to its result."""

from pathlib import Path

from eralab.factory.callbacks import build_callbacks, build_loggers
from eralab.factory.module import build_module
from eralab.factory.plain import drop_unused_sections
from eralab.factory.trainer import build_datamodule, build_trainer
from eralab.runs.active import start
from eralab.runs.job import Job
from eralab.runs.recording import best_checkpoint, recording


def train(job: Job) -> Path:
    """Everything that can be refused is built before the folder is written, so a mistake leaves nothing behind."""
    with start(drop_unused_sections(job)) as run:
        trainer = build_trainer(run, build_callbacks(run), build_loggers(run))
        datamodule = build_datamodule(run, trainer)
        if run.has_finished():
            return run.path
        module = build_module(run, trainer, datamodule)

        with recording(run, trainer, module):
            trainer.fit(module, datamodule=datamodule, ckpt_path=run.last_checkpoint, weights_only=True)
            if run.tests:
                trainer.test(module, datamodule=datamodule, ckpt_path=best_checkpoint(run, trainer), verbose=False)
    return run.path
