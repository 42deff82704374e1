"""The flags that every command takes."""

import argparse


def add_common_flags(parser: argparse.ArgumentParser) -> None:
    """`cli.py` takes these off the command line and acts on them. A command's own parser only shows them."""
    group = parser.add_argument_group("for every command")
    group.add_argument("--device", metavar="NAME", help="cpu, mps, cuda or cuda:N; default: the fastest at hand")
    group.add_argument("--debug", action="store_true", help="show the traceback of an error")


def command_parser(name: str, description: str, epilog: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"fewforge {name}", description=description, epilog=epilog, allow_abbrev=False)
    add_common_flags(parser)
    return parser
