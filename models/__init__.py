"""Built-in models. Each is one short file that uses only the public API: copy one to start your own."""

from ._bus_engine import bus_engine
from ._queue_model import queue
from ._two_state import two_state

__all__ = ["bus_engine", "queue", "two_state"]
