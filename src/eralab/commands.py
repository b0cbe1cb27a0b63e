"""What each command does: a call into the API, and its result as text. The docstrings are the help."""

import argparse
import codecs
import csv
import json
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from eralab import api, app, listing
from eralab.console import (
    aligned,
    data_lines,
    describe_scores,
    describe_values,
    detail_lines,
    layer_table,
    output_width,
    printable,
    tell,
    terminal,
)
from eralab.distributed.launch import is_first
from eralab.errors import RunError, UsageError, require_part
from eralab.runs.files import replacing

Arguments = argparse.Namespace


def train(application: Callable[[], None], arguments: Sequence[str]) -> None:
    """train a model; takes Hydra's overrides and flags"""
    if sweep := app.invoke(application, arguments).sweep:
        if is_first():
            tell("")
            _print_comparison(
                [outcome.path for outcome in sweep.outcomes if not outcome.error], against_current_code=True
            )
            print(f"Sweep folder: {sweep.path}")
        _raise_failures(sweep.failures, sweep.path)


def search(arguments: Arguments) -> None:
    """search for hyperparameters, as conf/search/NAME.yaml defines"""
    found = api.search(arguments.name, arguments.overrides)
    if winner := found.winner:
        tell(f"\n{winner['trials']} trials, of which {winner['pruned']} were pruned; {winner['epochs']} epochs in all")
        print(f"Winner: {found.path / winner['run']}\n{describe_values(winner['values'])}")
        for split, name in (("val", "Validation"), ("test", "Test")):
            if scores := describe_scores(winner, split, winner["monitor"]):
                print(f"{name} {scores}")
        print(f"As an experiment, to copy into conf/experiment/: {found.path / 'experiment' / 'winner.yaml'}")
    _raise_failures(found.failures, found.path)


def study(arguments: Arguments) -> None:
    """tune, train and test several methods, as conf/study/NAME.yaml defines, and write a paper's table"""
    done = api.study(arguments.name, arguments.overrides)
    from eralab.sweeps.study.results import without_score
    from eralab.sweeps.study.table import table, warnings_of

    cells, named, note = table(done.methods)
    tell("")
    print(*aligned(cells, named), textwrap.fill(note, output_width()), sep="\n")
    for warning in warnings_of(done.methods):
        tell(warning, "yellow")
    print(f"Study folder: {done.path}")
    if lost := without_score(done.methods):
        raise RunError(f"These methods have no result: {', '.join(lost)}.")


def ls(arguments: Arguments) -> None:
    """list runs, the newest last, with their status, main choices and scores"""
    if runs := api.ls(arguments.folder):
        print(listing.render(runs, output_width()))
    else:
        tell(f"There is no run in {arguments.folder}.")


def compare(arguments: Arguments) -> None:
    """rank runs by validation, with intervals over their seeds"""
    if not _print_comparison(arguments.folders, arguments.format, metric=arguments.metric, baseline=arguments.baseline):
        having = f" with {arguments.metric}" if arguments.metric else ""
        raise UsageError(f"There is no finished run{having} in {', '.join(arguments.folders[:3])}.")


def describe(arguments: Arguments) -> None:
    """show a model's layers, shapes, parameters, multiply-adds and receptive fields"""
    description = api.describe(arguments.overrides)
    if arguments.json:
        print(json.dumps(description, indent=2))
    else:
        for line in [*data_lines(description["data"]), *description["data"]["warnings"], ""]:
            print(line)
        terminal().print(layer_table(description))


def resume(arguments: Arguments) -> None:
    """continue, extend or test a run, or each run of a grid"""
    path = Path(arguments.run).expanduser()
    jobs = sorted(file.parent for file in path.glob("*/config.yaml")) if (path / "multirun.yaml").exists() else []
    if not jobs:
        api.Run(arguments.run, arguments.trust).resume(arguments.overrides)
        return
    require_part("sweeps")
    from eralab.sweeps.outcomes import Outcome

    failures = []
    for job in jobs:
        try:
            api.Run(job, arguments.trust).resume(arguments.overrides)
        except RunError as error:  # as a rate that is too high gives, which must not cost the others their turn
            failures.append(Outcome(job, str(error)))
    _raise_failures(failures, path)


def rerun(arguments: Arguments) -> None:
    """train a new run from a stored one's configuration"""
    api.Run(arguments.run, arguments.trust).rerun(arguments.overrides)


def evaluate(arguments: Arguments) -> None:
    """score a run's best epoch, a checkpoint, or several as an ensemble"""
    runs = [api.Run(run, arguments.trust) for run in arguments.runs]
    scores = api.evaluate(runs, arguments.split, arguments.data, arguments.raw)
    if count := scores.get("left_out"):
        tell(f"Left out as identical to training samples: {count:,}.", "yellow")
    _sum_up(Counter({"brought to form": scores.get("brought_to_form", 0)}))
    if arguments.json:
        print(json.dumps(scores))
        return
    name = "" if arguments.data else "test " if arguments.split == "test" else "validation "
    line = name + describe_scores({f"/{key}": value for key, value in scores.items() if key != "members_acc"}, "")
    line = f"Ensemble of {len(runs)} runs: {line}" if "ensemble" in scores else line[:1].upper() + line[1:]
    if "n" in scores:
        line += f" ({scores['n']:,} samples)"
    if "tta" in scores:
        line += ", with test-time augmentation"
    if "ensemble" in scores:
        line += f". Its members' mean accuracy is {scores['members_acc']:.2%}"
    print(line)
    for line in detail_lines(scores, ""):
        print(line)


def predict(arguments: Arguments) -> None:
    """label images, folders of them, or the rows of a table or an array"""
    output = arguments.output and _output(arguments.output, ".csv")
    model = api.Run(arguments.run, arguments.trust).model()
    from eralab.inference import predicting

    if output:
        predicting.check_output(output, model, arguments.inputs)
    states: Counter[str] = Counter()
    table = predicting.PredictionTable(model.spec)
    with ExitStack() as stack:
        file = codecs.getwriter("utf-8")(stack.enter_context(replacing(output))) if output else sys.stdout
        writer, brief = csv.writer(file, lineterminator="\n"), not output and sys.stdout.isatty()
        for one in predicting.predict(model, arguments.inputs, arguments.raw):
            if not (states or brief):
                writer.writerow(table.heading)
            _note(one.input, one.state, one.problem, states)
            if not brief:
                writer.writerow(table.row(one))
            elif one.label is not None:
                print(printable(f"{one.identifier or one.input}: {one.label} ({one.confidence:.1%})"))
    _sum_up(states)


def features(arguments: Arguments) -> None:
    """save one layer's outputs for some inputs"""
    output, states = _output(arguments.output, ".npz"), Counter[str]()
    for one in api.Run(arguments.run, arguments.trust).features(
        arguments.inputs, arguments.layer, output, arguments.raw
    ):
        _note(one.name, one.state, one.problem, states)
    _sum_up(states)


def export(arguments: Arguments) -> None:
    """write a model as one ONNX file, with its normalisation and class names"""
    difference = api.Run(arguments.run, arguments.trust).export(_output(arguments.output, ".onnx"))
    print(f"Wrote {arguments.output}. ONNX Runtime agrees with the model to {difference:.0e}.")


def report(arguments: Arguments) -> None:
    """write report.html for a run or a sweep"""
    print(api.report(arguments.run, arguments.figures, arguments.trust))


def demo(arguments: Arguments) -> None:
    """open a page on which to draw a digit or drop a photo, and look inside the runs' networks"""
    api.demo([api.Run(path, arguments.trust) for path in arguments.runs], arguments.port, not arguments.no_browser)


def _output(name: str, suffix: str) -> Path:
    path = Path(name).expanduser()
    if path.suffix.lower() != suffix:
        raise UsageError(f"The output's name must end in {suffix}, but it is {name}.")
    return path


def _note(name: str, state: str, problem: str | None, states: Counter[str]) -> None:
    states[state] += 1
    if state in ("blank", "unreadable"):
        tell(printable(problem or f"{name} is blank."), "yellow")


def _sum_up(states: Counter[str]) -> None:
    if count := states["brought to form"]:
        tell(f"Brought {count:,} image{'s' * (count > 1)} to the training data's form. --raw turns this off.")
    if count := states["unreadable"]:
        raise UsageError(f"{count:,} of the inputs could not be read. The others are done.")


def _print_comparison(folders: Sequence[str | Path], form: str = "table", **options: Any) -> bool:
    comparison = api.compare(folders, **options)
    from eralab.sweeps.formats import render

    if comparison.rows:
        print(render(comparison, form, output_width()), end="")
    for path, reason in comparison.left_out:
        tell(printable(f"Left out {path}: {reason}"), "yellow")
    return bool(comparison.rows)


def _raise_failures(failures: Sequence[Any], folder: Path) -> None:
    if failures:
        from eralab.sweeps.outcomes import list_failures

        raise RunError(list_failures(failures, folder))
