"""The `eralab` command's arguments and exit codes."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial

from eralab import app, commands
from eralab.config.compose import groups
from eralab.console import terminal
from eralab.distributed.slurm import requeueing
from eralab.errors import RunError, UsageError
from eralab.signals import heeding_the_warning

Parser = argparse.ArgumentParser
RUN = "a run folder or a checkpoint"
FORMATS = ("table", "csv", "markdown", "latex", "json")
RAW = "do not bring photos of handwriting to the data's form"


def build_parsers() -> tuple[Parser, dict[str, Parser]]:
    root = Parser(prog="eralab", description="Train classifiers with PyTorch Lightning and Hydra.")
    choices = root.add_subparsers(metavar="COMMAND", required=True)

    def add(name: str, action: Callable[..., None]) -> Parser:
        formatter = argparse.RawDescriptionHelpFormatter
        parser = choices.add_parser(name, help=action.__doc__, description=action.__doc__, formatter_class=formatter)
        parser.set_defaults(action=action)
        return parser

    add("train", commands.train)  # Hydra parses its arguments

    parser = _takes_overrides(add("describe", commands.describe))
    parser.add_argument("--json", action="store_true", help="print JSON")

    _takes_overrides(_takes_run(add("resume", commands.resume))).epilog = None

    _takes_overrides(_takes_run(add("rerun", commands.rerun)))

    parser = add("ls", commands.ls)
    parser.add_argument("folder", nargs="?", default="runs", metavar="FOLDER", help="runs by default")

    parser = add("study", commands.study)
    parser.add_argument("name", metavar="NAME", help="a file in conf/study/, or the path of one like it")
    _takes_overrides(parser)

    parser = add("search", commands.search)
    parser.add_argument("name", metavar="NAME", help="a file in conf/search/, or the path of one like it")
    _takes_overrides(parser)

    parser = _takes_run(add("eval", commands.evaluate), "runs", nargs="+")
    parser.add_argument("--split", choices=["test", "val"], default="test", help="test by default")
    parser.add_argument("--raw", action="store_true", help=RAW)
    parser.add_argument("--data", metavar="PATH", help="labelled files to score, in place of the run's own data")
    parser.add_argument("--json", action="store_true", help="print JSON")

    parser = _takes_inputs(_takes_run(add("predict", commands.predict)))
    parser.add_argument("-o", "--output", metavar="FILE.csv", help="standard output by default")

    parser = _takes_inputs(_takes_run(add("features", commands.features)))
    parser.add_argument("--layer", metavar="ID", required=True, help="as `eralab describe` lists it")
    parser.add_argument("-o", "--output", metavar="FILE.npz", required=True)

    parser = _takes_run(add("report", commands.report), help="a run folder, or a folder of runs")
    parser.add_argument("--figures", choices=["png", "svg", "pdf"], help="also save each figure, in figures/")

    parser = _takes_run(add("demo", commands.demo), "runs", nargs="+")
    parser.add_argument("--port", type=int, help="7860, or the next that is free")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")

    parser = add("compare", commands.compare)
    parser.add_argument("folders", nargs="+", metavar="FOLDER", help="runs, or folders that hold runs at any depth")
    parser.add_argument("--format", choices=FORMATS, default="table", help="table by default")
    parser.add_argument("--metric", metavar="NAME", help="such as auroc; each run's monitor by default")
    parser.add_argument("--baseline", metavar="ROW", help="a run's folder, or settings such as optimizer=sgd")

    parser = _takes_run(add("export", commands.export))
    parser.add_argument("-o", "--output", metavar="FILE.onnx", required=True)
    return root, dict(choices.choices)


def _takes_overrides(parser: Parser) -> Parser:
    parser.add_argument("overrides", nargs="*", default=[], metavar="OVERRIDE", help="key=value, as Hydra reads it")
    parser.epilog = "groups:" + "".join(f"\n  {f'{group}=':<12}{', '.join(names)}" for group, names in groups().items())
    return parser


def _takes_run(parser: Parser, name: str = "run", nargs: str | None = None, help: str = RUN) -> Parser:
    parser.add_argument(name, metavar="RUN", nargs=nargs, help=help)
    parser.add_argument("--trust", action="store_true", help="let the run download, and name code that conf/ does not")
    return parser


def _takes_inputs(parser: Parser) -> Parser:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="an image, a folder of them, a .csv or an .npz")
    parser.add_argument("--raw", action="store_true", help=RAW)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] == "train":
        return run_hydra(app.as_application(), argv[1:])
    root, parsers = build_parsers()
    # Only a command's own parser lets options stand between overrides.
    own = parsers.get(argv[0]) if argv else None
    arguments = own.parse_intermixed_args(argv[1:]) if own else root.parse_args(argv or ["--help"])
    return exit_code(partial(arguments.action, arguments))


def run_hydra(application: Callable[[], None], arguments: Sequence[str]) -> int:
    """Run a @hydra.main function as `eralab train` does."""
    return exit_code(partial(commands.train, application, arguments))


def _leave_quickly() -> None:
    """Spare Python a second of collecting torch's objects. Triton would then list its own as leaks."""
    gc.freeze()
    if "triton" in sys.modules:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def exit_code(command: Callable[[], None]) -> int:
    atexit.register(_leave_quickly)  # first, so that it runs after every library's and user's own
    for stream in (sys.stdout, sys.stderr):  # Windows gives a pipe or a file an encoding that lacks most characters
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with requeueing(), heeding_the_warning():
            command()
    except (UsageError, RunError) as error:
        terminal(stderr=True).print(f"Error: {error}", style="red", soft_wrap=True)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
