import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eralab.callbacks.early_stopping import EarlyStopping
from eralab.callbacks.history import History
from eralab.config.compose import compose
from eralab.optim import Cosine, Eras, Linear, OneCycle, Plateau, Step
from eralab.optim.schedules import EraState
from eralab.runs.length import build_schedule

from reproduce import published_log


def follow(state, stale):
    """(era, scale) for each epoch that the schedule allows."""
    seen = []
    for count in stale:
        if state.done:
            break
        seen.append((state.era, pytest.approx(state.scale)))
        state.advance(count)
    return seen


def test_yann_lenet5_has_the_published_rate_and_momentum_in_all_40_epochs():
    config = compose(["experiment=yann_lenet5"])
    state, history, rollbacks = EraState(build_schedule(config)), History("val/acc", "max"), []
    patience = EarlyStopping(config.callbacks["early_stopping"]["patience"])
    for row in published_log():
        assert (state.done, state.era) == (False, row["era"])
        assert config.optimizer.lr * state.scale == pytest.approx(row["lr"], rel=1e-5)
        assert config.optimizer.momentum.at(state.epoch) == pytest.approx(row["momentum"], rel=1e-5)
        if state.begins_era:
            rollbacks.append((state.epoch, history.best_epoch))
            history.stale = 0
        history.record({"val/acc": row["val_acc_percent"]})
        state.advance(history.stale, patience.is_exhausted(history))
    assert state.done
    assert rollbacks == [(20, 14)]


@pytest.mark.parametrize(
    ("max_epochs", "eras"), [(None, [0, 0, 1, 1]), (1, [0]), (3, [0, 0, 1]), (6, [0, 0, 1, 1, 1, 1])]
)
def test_max_epochs_cuts_the_eras_short_or_extends_the_last(max_epochs, eras):
    assert [era for era, _ in follow(EraState(Eras([2, 2], [1, 1]), max_epochs), [0] * 9)] == eras


def test_a_tie_goes_to_the_lower_loss_and_the_monitor_can_change():
    histories = History("val/acc", "max"), History("val/loss", "min"), History(None)
    for accuracy, loss in [(0.9, 0.3), (0.9, 0.2), (0.9, 0.2), (0.8, 0.1), (0.1, 0.9)]:
        for history in histories:
            history.record({"val/acc": accuracy, "val/loss": loss})
    assert [history.best_epoch for history in histories] == [1, 3, 4]


def test_step_and_plateau():
    assert [scale for _, scale in follow(EraState(Step(5, 2, 0.5)), [0] * 9)] == [1, 1, 0.5, 0.5, 0.25]
    assert [scale for _, scale in follow(EraState(Plateau(20, 2, 0.5)), range(6))] == [1, 1, 1, 0.5, 0.5, 0.25]


@pytest.mark.parametrize(("schedule", "patience"), [(Cosine(12), None), (OneCycle(12), None), (Step(5, 2, 0.5), 5)])
def test_patience_is_off_under_a_schedule_fitted_to_the_length(schedule, patience):
    assert EarlyStopping("auto", schedule).patience == patience


@given(steps=st.integers(8, 200))
def test_one_cycle_is_torchs(steps):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, steps)
    for step in range(steps):
        assert OneCycle(1).curve(step, steps) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()


def test_cosine_warms_up_and_then_falls():
    rates = [Cosine(1, warmup=1 / 3).curve(step, 6) for step in range(6)]
    assert rates == pytest.approx([0.5, 1, 1, 0.853553, 0.5, 0.146447], abs=1e-6)


@given(
    eras=st.lists(st.integers(1, 6), min_size=1, max_size=3),
    max_epochs=st.none() | st.integers(1, 20),
    impatient=st.lists(st.booleans(), min_size=20, max_size=20),
)
def test_any_schedule_ends_in_time_skips_no_era_and_never_raises_the_rate(eras, max_epochs, impatient):
    state = EraState(Eras(eras, [1, 5, 0.1], 0.05), max_epochs)
    while not state.done:
        era, scale = state.era, state.scale
        state.advance(0, impatient[state.epoch])
        assert state.scale < scale
        assert state.era == era + state.begins_era
    assert state.epoch <= (max_epochs or sum(eras))


def test_linear_rises_and_then_falls_in_equal_steps():
    rates = [Linear(1, warmup=1 / 3, final=0.2).curve(step, 6) for step in range(6)]
    assert rates == pytest.approx([0.5, 1, 1, 0.8, 0.6, 0.4])
