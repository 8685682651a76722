"""The `tsmdp` command, and `python -m tsmdp_ppl`."""

import gc
import os
import signal
import sys
from typing import NoReturn


def console() -> NoReturn:
    # Ctrl-C inside an extension module's import can come out as any error, or be swallowed.
    usual = signal.getsignal(signal.SIGINT)
    if usual is signal.default_int_handler:
        signal.signal(signal.SIGINT, _leave)
    # Importing and tracing make many objects, and each full collection would walk through them all.
    gc.set_threshold(100_000)
    from tsmdp_ppl._cli import main

    signal.signal(signal.SIGINT, usual)
    main.console()


def _leave(*_: object) -> NoReturn:
    print("tsmdp: interrupted", file=sys.stderr, flush=True)
    os._exit(130)


if __name__ == "__main__":
    console()
