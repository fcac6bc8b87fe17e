"""The `webgl-engine` command."""

import argparse
import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from webgl_engine.cli import bench, check, execute, export, info, run
from webgl_engine.cli.common import FAILURES, Exit, exit_code, say

_COMMANDS = {
    "info": info,
    "check": check,
    "run": run,
    "bench": bench,
    "export": export,
    "exec": execute,
}
_EPILOG = """\
exit codes: 0 success, 1 results differ, 2 bad arguments or input files, 3 bad model,
4 unsupported or past a limit, 5 no usable device

`webgl-engine COMMAND --help` describes a command."""


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(sys.argv[1:] if argv is None else list(argv))
    logging.basicConfig(format="webgl-engine: %(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names and labels may hold letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *details: say(f"warning: {message}")
            status: int = args.command(args)
            sys.stdout.flush()
            return status
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.SUCCESS
    except FAILURES as error:
        say(f"error: {error}")
        return exit_code(error)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="webgl-engine",
        description="Run ONNX models on any GPU that has an OpenGL driver.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("webgl-engine"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        summary, _, examples = (module.__doc__ or "").partition("\n\n")
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=examples,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(command=module.main)
    if argv and argv[0] in ("check", "run", "bench"):
        # Input files may follow options, which argparse allows only outside subcommands.
        return commands.choices[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)
