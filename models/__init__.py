"""Built-in models. Each is one short file that uses only the public API: copy one to start your own."""

from ._admission import admission
from ._bus_engine import bus_engine
from ._fleet import fleet
from ._frozen_lake import frozen_lake
from ._inventory import inventory
from ._newsvendor import newsvendor
from ._perishable import perishable
from ._pricing import pricing
from ._queue_model import queue
from ._queue_network import queue_network
from ._riverswim import riverswim
from ._screening import screening
from ._tabular import tabular
from ._two_state import two_state

__all__ = [
    "admission",
    "bus_engine",
    "fleet",
    "frozen_lake",
    "inventory",
    "newsvendor",
    "perishable",
    "pricing",
    "queue",
    "queue_network",
    "riverswim",
    "screening",
    "tabular",
    "two_state",
]
