"""The command line: picks a command, then imports only what that command needs."""

import argparse
import atexit
import gc
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence

import fewforge
from commands.catalogue import COMMANDS, LIGHTNING_COMMANDS, overview
from commands.options import take_common_flags
from fewforge.allocator import keep_freed_memory
from fewforge.errors import InputError, explained

RESUMABLE = ("extract", "pipeline", "reproduce", "demo", "fit")
# With Python's own 700, looking for garbage while torch loads is a tenth of a short run.
OBJECTS_PER_COLLECTION = 20_000


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="fewforge",
        usage="fewforge COMMAND [flags]",
        description=f"Teach a classifier new classes from a few images or videos.\n\n{overview()}",
        epilog="`fewforge COMMAND --help` shows a command's flags and examples.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="store_true", help="print the version")
    if argv[:1] == ["--version"]:
        from fewforge.utils.versions import package_version

        print(f"fewforge {package_version()}")
        return 0
    command = parser.parse_args(argv[:1] or ["--help"]).command

    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows would fail on a class name in another script.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fewforge").setLevel(logging.INFO)
    common, arguments = take_common_flags(command, argv[1:])
    try:
        for name in common.plugin:
            fewforge.allow(name)
        return run(command, arguments, common.device) or 0
    except BrokenPipeError:
        return 141
    except (InputError, OSError) as error:
        if common.debug:
            raise
        print(f"fewforge {command}: {explained(error)}", file=sys.stderr)
        return 2
    except (KeyboardInterrupt, SystemExit) as stop:
        # A Trainer catches Ctrl-C, and exits with status 1 while it handles that.
        if isinstance(stop, SystemExit) and not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        advice = " Run the same command again to resume." if command in RESUMABLE else ""
        print(f"fewforge {command}: interrupted.{advice}", file=sys.stderr)
        return 130


def run(command: str, arguments: list[str], device: str | None) -> int | None:
    module, arguments = ("stage", [command, *arguments]) if command in LIGHTNING_COMMANDS else (command, arguments)
    command_main = importlib.import_module(f"commands.{module}").main
    if device is None:
        return command_main(arguments)
    from fewforge.utils.devices import using_device

    with using_device(device):
        return command_main(arguments)


def program() -> int:
    """`main` as a whole process. Taking torch's modules apart at its end would be a sixth of a short run."""

    def leave() -> None:
        if status == 0:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    status = None
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    atexit.register(leave)  # The first to be registered runs last.
    status = main()
    return status


if __name__ == "__main__":
    sys.exit(program())
