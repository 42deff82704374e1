"""The flags that every command takes."""

import argparse

_taken: list[str] = []


def add_common_flags(parser: argparse.ArgumentParser) -> None:
    """`cli.py` takes these off the command line and acts on them. A command's own parser only shows them."""
    group = parser.add_argument_group("for every command")
    group.add_argument("--device", metavar="NAME", help="cpu, mps, cuda or cuda:N; default: the fastest at hand")
    group.add_argument("--debug", action="store_true", help="show the traceback of an error")
    group.add_argument(
        "--plugin", action="append", default=[], metavar="CLASS", help="let models and networks use this class of yours"
    )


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


def command_parser(name: str, description: str, epilog: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"fewforge {name}", description=description, epilog=epilog, allow_abbrev=False)
    add_common_flags(parser)
    return parser
