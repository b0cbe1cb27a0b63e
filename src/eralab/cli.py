"""The `eralab` command."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import yaml

from eralab import api, comparing
from eralab.config.compose import compose, groups
from eralab.console import describe_values, layer_table, terminal
from eralab.errors import RunError, UsageError
from eralab.sweeps.progress import Outcome, is_first, tell

Arguments = argparse.Namespace


def train(arguments: Arguments) -> None:
    """train a classifier"""
    if arguments.cfg:
        print(yaml.safe_dump(compose(arguments.overrides)[0].model_dump(), sort_keys=False), end="")
    elif arguments.multirun:
        sweep = api.sweep(arguments.overrides)
        if is_first():
            tell("")
            _print_comparison([outcome.path for outcome in sweep.outcomes if not outcome.error], "table")
            print(f"Sweep folder: {sweep.path}")
        _raise_failures(sweep.failures)
    else:
        api.train(arguments.overrides)


def search(arguments: Arguments) -> None:
    """search for hyperparameters, as conf/search/NAME.yaml defines"""
    found = api.search(arguments.name, arguments.overrides)
    if winner := found.winner:
        tell(f"\n{winner['trials']} trials, of which {winner['pruned']} were pruned; {winner['epochs']} epochs in all")
        test = "" if winner["test/acc"] is None else f", test accuracy {winner['test/acc']:.2%}"
        print(f"Winner: {found.path / winner['run']}\n{describe_values(winner['values'])}")
        print(f"Validation accuracy {winner['val/acc']:.2%}{test}")
        print(f"As an experiment, to copy into conf/experiment/: {found.path / 'experiment' / 'winner.yaml'}")
    _raise_failures(found.failures)


def compare(arguments: Arguments) -> None:
    """rank runs by validation, with intervals over their seeds"""
    if not _print_comparison(arguments.folders, arguments.format):
        raise UsageError(f"There is no finished run in {', '.join(arguments.folders[:3])}.")


def describe(arguments: Arguments) -> None:
    """show a model's layers, shapes, parameters, multiply-adds and receptive fields"""
    description = api.describe(arguments.overrides)
    if arguments.json:
        print(json.dumps(description, indent=2))
    else:
        terminal().print(layer_table(description))


def resume(arguments: Arguments) -> None:
    """continue or extend a run"""
    api.Run(arguments.run, arguments.trust).resume(arguments.overrides)


def evaluate(arguments: Arguments) -> None:
    """score a run's best epoch, or a checkpoint"""
    scores = api.Run(arguments.run, arguments.trust).evaluate(arguments.split)
    if arguments.json:
        print(json.dumps(scores))
    else:
        name = "Test" if arguments.split == "test" else "Validation"
        print(f"{name} accuracy {scores['acc']:.2%}, loss {scores['loss']:.4f} ({scores['n']:,} samples)")


def _print_comparison(folders: Sequence[str | Path], form: str) -> bool:
    comparison = comparing.compare(folders)
    if comparison.rows:
        print(comparing.render(comparison, form), end="")
    for path, reason in comparison.left_out:
        tell(f"Left out {path}: {reason}", "yellow")
    return bool(comparison.rows)


def _raise_failures(failures: Sequence[Outcome]) -> None:
    if failures:
        lines = (f"\n  {failure.path.name}: {str(failure.error).partition(chr(10))[0]}" for failure in failures)
        raise RunError(f"{len(failures)} failed:{''.join(lines)}")


def build_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    root = argparse.ArgumentParser(prog="eralab", description="Train classifiers with PyTorch Lightning and Hydra.")
    commands = root.add_subparsers(metavar="COMMAND", required=True)
    choices = "groups:\n" + "\n".join(f"  {f'{group}=':<12}{', '.join(names)}" for group, names in groups().items())

    def add(
        name: str, action: Callable[[Arguments], None], first: str | None = None, overrides: bool = False
    ) -> argparse.ArgumentParser:
        parser = commands.add_parser(
            name,
            help=action.__doc__,
            description=action.__doc__,
            epilog=choices if overrides and not first else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.set_defaults(action=action)
        if first == "name":
            parser.add_argument("name", metavar="NAME", help="a file in conf/search/, or the path of one like it")
        if first == "run":
            parser.add_argument("run", metavar="RUN", help="a run folder or a checkpoint")
            parser.add_argument("--trust", action="store_true", help="let the run name code that conf/ does not")
        if overrides:
            parser.add_argument(
                "overrides", nargs="*", default=[], metavar="OVERRIDE", help="key=value, as Hydra reads it"
            )
        return parser

    parser = add("train", train, overrides=True)
    parser.add_argument("-c", "--cfg", nargs="?", const="job", choices=["job"], help="print the configuration and stop")
    parser.add_argument("-m", "--multirun", action="store_true", help="train every combination of values: seed=0,1,2")
    parser = add("describe", describe, overrides=True)
    parser.add_argument("--json", action="store_true", help="print JSON")
    add("resume", resume, first="run", overrides=True)
    parser = add("eval", evaluate, first="run")
    parser.add_argument("--split", choices=["test", "val"], default="test", help="test by default")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add("search", search, overrides=True, first="name")
    parser = add("compare", compare)
    parser.add_argument("folders", nargs="+", metavar="FOLDER", help="runs, or folders that hold runs at any depth")
    parser.add_argument("--format", choices=comparing.FORMATS, default="table", help="table by default")
    return root, dict(commands.choices)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    root, commands = build_parsers()
    # Only a command's own parser lets options stand between overrides.
    own = commands.get(argv[0]) if argv else None
    arguments = own.parse_intermixed_args(argv[1:]) if own else root.parse_args(argv or ["--help"])
    try:
        arguments.action(arguments)
    except (UsageError, RunError) as error:
        terminal(stderr=True).print(f"Error: {error}", style="red", soft_wrap=True)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    return 0
