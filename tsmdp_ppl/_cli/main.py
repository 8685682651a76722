"""The entry point: one process that the product owns, so it alone may change JAX's global settings."""

import argparse
import contextlib
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import jax

from tsmdp_ppl._base.errors import TSMDPError, TSMDPWarning
from tsmdp_ppl._base.version import VERSION
from tsmdp_ppl._cli import analyze, fit, models, plot, run, solve, sweep

_COMMANDS = {
    "models": models,
    "solve": solve,
    "run": run,
    "fit": fit,
    "analyze": analyze,
    "sweep": sweep,
    "plot": plot,
}
# Compiles each small loop as one kernel. JAX 0.10 otherwise schedules its operations one by one.
_FUSED_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"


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


def console() -> NoReturn:
    if "xla_backend_extra_options" not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} {_FUSED_LOOPS}".strip()
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError, RuntimeError):  # no home, or a read-only one: go without
            cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tsmdp_ppl"
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(cache))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # Tracing makes many objects, and each full collection would walk through all that has been imported.
    gc.freeze()
    gc.set_threshold(100_000)
    sys.exit(main())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say("warning", message)


def _say(kind: str, message: object) -> None:
    print(f"tsmdp: {kind}: {' '.join(str(message).split())}", file=sys.stderr)
