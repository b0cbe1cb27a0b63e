import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def test_curves_are_unbroken_across_a_resume(train):
    run = train("logger=tensorboard", "trainer.log_every_n_steps=6").resume(["trainer.max_epochs=3"])
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("val/loss")] == [0, 1, 2]
    assert [event.value for event in events.Scalars("val/loss")] == pytest.approx([r["val/loss"] for r in run.metrics])
    assert [event.step for event in events.Scalars("train/step_loss")] == [6, 12, 18]
    assert events.Scalars("test/acc")[-1].value == pytest.approx(run.summary["test/acc"])
    pytest.importorskip("eralab.reports")
    assert [event.step for event in events.Images("pictures/activations")] == [0, 1, 2]
