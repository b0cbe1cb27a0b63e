"""The `eralab` command."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence

import yaml

from eralab import api
from eralab.config.compose import compose, groups
from eralab.console import layer_table, terminal
from eralab.errors import RunError, UsageError

Arguments = argparse.Namespace


def train(arguments: Arguments) -> None:
    """train a classifier"""
    if arguments.cfg:
        print(yaml.safe_dump(compose(arguments.overrides)[0].model_dump(), sort_keys=False), end="")
    else:
        api.train(arguments.overrides)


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


def build_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    root = argparse.ArgumentParser(prog="eralab", description="Train classifiers with PyTorch Lightning and Hydra.")
    commands = root.add_subparsers(metavar="COMMAND", required=True)
    choices = "groups:\n" + "\n".join(f"  {f'{group}=':<12}{', '.join(names)}" for group, names in groups().items())

    def add(
        name: str, action: Callable[[Arguments], None], run: bool = False, overrides: bool = False
    ) -> argparse.ArgumentParser:
        parser = commands.add_parser(
            name,
            help=action.__doc__,
            description=action.__doc__,
            epilog=choices if overrides and not run else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.set_defaults(action=action)
        if run:
            parser.add_argument("run", metavar="RUN", help="a run folder or a checkpoint")
            parser.add_argument("--trust", action="store_true", help="let the run name code that conf/ does not")
        if overrides:
            parser.add_argument(
                "overrides", nargs="*", default=[], metavar="OVERRIDE", help="key=value, as Hydra reads it"
            )
        return parser

    parser = add("train", train, overrides=True)
    parser.add_argument("-c", "--cfg", nargs="?", const="job", choices=["job"], help="print the configuration and stop")
    parser = add("describe", describe, overrides=True)
    parser.add_argument("--json", action="store_true", help="print JSON")
    add("resume", resume, run=True, overrides=True)
    parser = add("eval", evaluate, run=True)
    parser.add_argument("--split", choices=["test", "val"], default="test", help="test by default")
    parser.add_argument("--json", action="store_true", help="print JSON")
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
