"""The entry point: one process that the product owns, so it alone may change JAX's global settings."""

import argparse
import contextlib
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from tsmdp_ppl._cli import advise, analyze, fit, models, plot, replay, run, solve, sweep
from tsmdp_ppl._jax.compile_cache import use_cache
from tsmdp_ppl._util.errors import TSMDPError, TSMDPWarning
from tsmdp_ppl._util.version import VERSION

_COMMANDS = {
    "models": models,
    "solve": solve,
    "run": run,
    "replay": replay,
    "fit": fit,
    "advise": advise,
    "analyze": analyze,
    "sweep": sweep,
    "plot": plot,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise TSMDPError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    # Without abbreviations, a later flag can never make an existing command line ambiguous.
    parser = _Parser(
        prog="tsmdp", description="Thompson sampling for parameterized MDPs.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        about = command.__doc__
        command.configure(commands.add_parser(name, help=about, description=about, allow_abbrev=False))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", TSMDPWarning)
            warnings.showwarning = _show_warning
            arguments = parser.parse_args(argv)
            return _COMMANDS[arguments.command].execute(arguments) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (TSMDPError, OSError) as error:
        _say("error", error)
        return 2
    except KeyboardInterrupt:
        print("tsmdp: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if os.environ.get("TSMDP_TRACEBACK"):
            raise
        _say("error", f"{type(error).__name__}: {error} (TSMDP_TRACEBACK=1 shows where)")
        return 70


def console() -> NoReturn:
    with contextlib.suppress(TSMDPError):  # no home, or a read-only one: go without
        use_cache()
    # JAX then compiles afresh, and the next command removes the damaged entry.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    gc.freeze()
    sys.exit(main())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say("warning", message)


def _say(kind: str, message: object) -> None:
    print(f"tsmdp: {kind}: {' '.join(str(message).split())}", file=sys.stderr)
