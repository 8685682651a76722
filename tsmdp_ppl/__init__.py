"""Thompson sampling for parameterized Markov decision processes, written as NumPyro models."""

from tsmdp_ppl._base.errors import TSMDPError, TSMDPWarning
from tsmdp_ppl._base.mdp import MDP
from tsmdp_ppl._base.version import VERSION as __version__
from tsmdp_ppl._drivers.simulation import simulate
from tsmdp_ppl._learners.tsmdp import TSMDP
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.transitions import Transitions
from tsmdp_ppl._planning.solve import Solution, solve

__all__ = [
    "MDP",
    "TSMDP",
    "ParametricMDP",
    "Solution",
    "TSMDPError",
    "TSMDPWarning",
    "Transitions",
    "__version__",
    "simulate",
    "solve",
]
