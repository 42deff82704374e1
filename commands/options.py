"""The parser that a command starts from, and the flags that every command takes."""

import argparse
import textwrap
from typing import NoReturn

from commands.catalogue import examples_of, usage_of

HELP_WIDTH = 78

_taken: list[str] = []


def add_common_flags(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """`cli.py` takes these off the command line and acts on them. A command's own parser only shows them."""
    group = parser.add_argument_group("for every command")
    group.add_argument("--device", metavar="NAME", help="cpu, mps, cuda or cuda:N; default: the fastest at hand")
    group.add_argument("--debug", action="store_true", help="show the traceback of an error")
    group.add_argument(
        "--plugin", action="append", default=[], metavar="CLASS", help="let models and networks use this class of yours"
    )
    return group


def take_common_flags(command: str, words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The common flags, and the rest of the command line."""
    parser = argparse.ArgumentParser(f"fewforge {command}", add_help=False, allow_abbrev=False)
    add_common_flags(parser)
    common, rest = parser.parse_known_args(words)
    _taken[:] = [f"--plugin={name}" for name in common.plugin]
    _taken.extend([f"--device={common.device}"] * bool(common.device) + ["--debug"] * common.debug)
    return common, rest


def common_flags() -> list[str]:
    """Those of the running command, for a command that it starts."""
    return list(_taken)


class CommandParser(argparse.ArgumentParser):
    """A command adds each flag to the group of its job. The help leaves out the groups that stay empty."""

    def __init__(self, name: str, description: str, further_keys: str | None = None) -> None:
        paragraphs = [
            textwrap.fill(text, HELP_WIDTH, break_on_hyphens=False) for text in (description, further_keys) if text
        ]
        super().__init__(
            f"fewforge {name}",
            usage=usage_of(name),
            description="\n\n".join(paragraphs),
            epilog=examples_of(name),
            formatter_class=argparse.RawDescriptionHelpFormatter,  # An example must stay on one line.
            add_help=False,
            allow_abbrev=False,
        )
        self.reading = self.add_argument_group("what to read")
        self.writing = self.add_argument_group("what to write")
        self.editing = self.add_argument_group("changing a saved model")
        self.answering = self.add_argument_group("how to answer")
        self.windows = self.add_argument_group("long videos")
        self.scoring = self.add_argument_group("what to score")
        self.running = self.add_argument_group("how to run")
        self.networks = self.add_argument_group("networks and methods")
        add_common_flags(self).add_argument("-h", "--help", action="help", help="show this help")

    def error(self, message: str) -> NoReturn:
        super().error(f"{message}\nRun `{self.prog} --help` for its flags and examples.")
