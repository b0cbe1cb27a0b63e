import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight

from eralab.metrics.intervals import bootstrap, wilson
from eralab.metrics.measures import all_that_apply, measure, totals
from eralab.metrics.scores import Scorer, Scores
from eralab.optim.objective import balanced_weights

from reference import by_scikit_learn


def answers(classes, n, skew, skill, seed, absent=False):
    generator = torch.Generator().manual_seed(seed)
    shares = skew ** torch.arange(classes, dtype=torch.float)
    shares[0] *= not absent
    labels = torch.multinomial(shares, n, replacement=True, generator=generator)
    return 2 * torch.randn(n, classes, generator=generator) + skill * torch.eye(classes)[labels], labels


@settings(max_examples=100)
@given(
    st.sampled_from([2, 3, 8]),
    st.integers(1, 300),
    st.sampled_from([1, 0.2]),
    st.sampled_from([-9, 0, 2, 9]),
    st.integers(0, 99),
    st.booleans(),
)
def test_each_metric_is_scikit_learns_in_any_batches(classes, n, skew, skill, seed, absent):
    logits, labels = answers(classes, n, skew, skill, seed, absent)
    scorer = Scorer()
    for batch in zip(logits.split(37), labels.split(37), strict=True):
        scorer.add(*batch)
    ours = totals(scorer.scores(), list(map(str, range(classes))))
    theirs = by_scikit_learn(labels.numpy(), logits.double().softmax(1).numpy())
    assert ours["loss"] == torch.nn.functional.cross_entropy(logits.double(), labels).item()
    assert {name: ours[name] for name in ours.keys() - {"n", "loss", "class_acc", "positive_class"}} == pytest.approx(
        theirs, abs=1e-6
    )


def test_with_every_class_present_the_area_is_the_macro_average_of_one_against_the_rest():
    logits, labels = answers(4, 500, 0.5, 2, 0)
    theirs = metrics.roc_auc_score(labels, logits.double().softmax(1), multi_class="ovr")
    assert measure("auroc", Scores.of(logits, labels), 4) == pytest.approx(theirs, abs=1e-6)


def test_a_model_that_always_answers_alike_is_worth_nothing():
    scores = Scores.of(torch.zeros(100, 2), (torch.arange(100) < 10).long())
    expected = {"balanced_acc": 0.5, "f1": 0, "auroc": 0.5, "ap": 0.1, "mcc": 0, "ece": 0.4}
    assert all_that_apply(scores, 2) == pytest.approx(expected)


def test_confident_answers_keep_their_order():
    logits = torch.tensor([[0.0, 20], [0, 21], [0, 22], [0, 23]])  # in float32 each probability is 1
    assert measure("auroc", Scores.of(logits, torch.tensor([0, 0, 1, 1])), 2) == 1


def test_beyond_a_thousand_classes_a_sample_keeps_five_and_the_curves_are_skipped():
    logits, labels = answers(1001, 200, 1, 6, 0)
    scores, theirs = Scores.of(logits, labels), by_scikit_learn(labels.numpy(), logits.double().softmax(1).numpy())
    assert sum(column[0].numel() for column in scores) == 13
    kept = {name: theirs[name] for name in ("balanced_acc", "f1", "ece", "top5")}
    assert all_that_apply(scores, 1001) == pytest.approx(kept, abs=1e-6)


@pytest.mark.parametrize(("right", "n"), [(9923, 10_000), (0, 7), (20, 20)])
def test_accuracys_interval_is_wilsons(right, n):
    assert wilson(right, n) == pytest.approx(stats.binomtest(right, n).proportion_ci(method="wilson"), abs=1e-12)


def test_another_metrics_interval_is_the_percentile_bootstrap():
    logits, labels = answers(2, 300, 0.4, 2, 0)
    samples = (labels.numpy(), logits.softmax(1)[:, 1].numpy())

    def auroc(labels, chances):
        return (
            stats.mannwhitneyu(chances[labels == 1], chances[labels == 0]).statistic / labels.sum() / (1 - labels).sum()
        )

    theirs = stats.bootstrap(
        samples, auroc, paired=True, vectorized=False, method="percentile", n_resamples=1000, rng=0
    )
    assert bootstrap("auroc", Scores.of(logits, labels), 2) == pytest.approx(theirs.confidence_interval, abs=0.012)


@given(st.lists(st.integers(0, 50), min_size=2, max_size=6).filter(any))
def test_balanced_weights_are_scikit_learns(counts):
    labels = np.repeat(range(len(counts)), counts)
    theirs = compute_class_weight("balanced", classes=np.unique(labels), y=labels)
    assert [weight for weight in balanced_weights(counts) if weight] == pytest.approx(theirs)


def test_a_sample_labelled_minus_100_is_passed_over():
    scorer = Scorer()
    scorer.add(torch.eye(3), torch.tensor([0, -100, 2]))
    assert (totals(scorer.scores(), "abc")["n"], totals(scorer.scores(), "abc")["acc"]) == (2, 1)
