import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eralab.config.compose import compose
from eralab.optim import Constant, Cosine, Eras, OneCycle, Plateau, Step
from eralab.optim.course import Course, Score
from eralab.trainer import build_course

from reproduce import published_log

DIVERGES = None


def follow(course, accuracies):
    """(era, scale) for each epoch that the course allows."""
    seen = []
    for accuracy in accuracies:
        if course.done:
            break
        seen.append((course.at.era, pytest.approx(course.scale(0, 1))))
        course.advance(Score(accuracy or 0, 1.0) if course.validates else None, accuracy is not DIVERGES)
    return seen


def test_yann_lenet5_has_the_published_rate_and_momentum_in_all_40_epochs():
    config = compose(["experiment=yann_lenet5"])[0]
    course, rollbacks = build_course(config), []
    for row in published_log():
        assert (course.done, course.at.era) == (False, row["era"])
        assert config.optimizer.lr * course.scale(0, 100) == pytest.approx(row["lr"], rel=1e-5)
        assert config.optimizer.momentum.at(course.at.epoch) == pytest.approx(row["momentum"], rel=1e-5)
        if course.begins_era:
            rollbacks.append((course.at.epoch, course.at.best_epoch))
        course.advance(Score(row["val_acc_percent"], 1.0))
    assert course.done
    assert rollbacks == [(20, 14)]


def test_patience_ends_an_era_then_restarts_and_in_the_last_era_stops():
    course = Course(Eras([10, 10], [1, 0.1]), patience=2)
    assert follow(course, [0.9] + [0.5] * 20) == [(0, 1)] * 3 + [(1, 0.1)] * 2
    assert course.at.stopped_early


@pytest.mark.parametrize(
    ("max_epochs", "eras"), [(None, [0, 0, 1, 1]), (1, [0]), (3, [0, 0, 1]), (6, [0, 0, 1, 1, 1, 1])]
)
def test_max_epochs_cuts_the_eras_short_or_extends_the_last(max_epochs, eras):
    assert [era for era, _ in follow(Course(Eras([2, 2], [1, 1]), max_epochs), range(1, 10))] == eras


def test_a_tie_goes_to_the_lower_loss_and_the_monitor_can_change():
    by_accuracy, by_loss = Course(Constant(9)), Course(Constant(9), monitor="val/loss")
    for score in [Score(0.9, 0.3), Score(0.9, 0.2), Score(0.9, 0.2), Score(0.8, 0.1)]:
        by_accuracy.advance(score)
        by_loss.advance(score)
    assert (by_accuracy.at.best_epoch, by_loss.at.best_epoch) == (1, 3)


def test_divergence_divides_the_rate_from_then_on_and_the_fourth_is_fatal():
    course = Course(Eras([2, 9], [1, 0.5]))
    seen = follow(course, [0.5, DIVERGES, 0.6, DIVERGES, DIVERGES, DIVERGES, 0.9])
    assert seen == [(0, 1), (0, 1), (1, 0.05), (1, 0.05), (1, 0.005), (1, 0.0005)]
    assert "[1, 3, 4, 5]" in course.failure


def test_step_and_plateau():
    assert [s for _, s in follow(Course(Step(5, 2, 0.5)), range(1, 9))] == [1, 1, 0.5, 0.5, 0.25]
    assert [s for _, s in follow(Course(Plateau(20, 2, 0.5)), [0.9] + [0.5] * 20)] == [1, 1, 1, 0.5, 0.5, 0.25]


@pytest.mark.parametrize("schedule", [Cosine(12), OneCycle(12)])
def test_patience_is_off_under_a_schedule_fitted_to_the_length(schedule):
    assert len(follow(Course(schedule), [0.9] + [0.5] * 20)) == 12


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
    patience=st.none() | st.integers(1, 3),
    every=st.integers(1, 4),
    accuracies=st.lists(st.floats(0.1, 1), min_size=20, max_size=20),
)
def test_any_course_ends_in_time_validates_each_eras_end_and_never_raises_the_rate(
    eras, max_epochs, patience, every, accuracies
):
    course = Course(Eras(eras, [1, 5, 0.1], 0.05), max_epochs, patience, validate_every=every)
    validated = {}
    while not course.done:
        epoch, era, scale = course.at.epoch, course.at.era, course.scale(0, 1)
        if course.validates:
            validated[epoch] = accuracies[epoch]
        course.advance(Score(validated[epoch], 1.0) if epoch in validated else None)
        assert course.scale(0, 1) < scale
        assert epoch in validated or (course.at.era == era and not course.done)
    assert course.at.epoch <= (max_epochs or sum(eras))
    assert course.at.best_epoch == max(validated, key=validated.get)
