"""Thompson sampling for parameterized Markov decision processes, written as NumPyro models."""

from tsmdp_ppl._base.errors import TSMDPError, TSMDPWarning
from tsmdp_ppl._base.mdp import MDP
from tsmdp_ppl._base.version import VERSION as __version__
from tsmdp_ppl._drivers.agent import Agent
from tsmdp_ppl._drivers.simulation import simulate
from tsmdp_ppl._experiments.store import load_sweep
from tsmdp_ppl._experiments.sweep import sweep
from tsmdp_ppl._inference.check import ModelCheck
from tsmdp_ppl._inference.fit import Posterior, fit
from tsmdp_ppl._inference.loo import Loo
from tsmdp_ppl._learners.base import History, Learner, Step
from tsmdp_ppl._learners.certainty import CertaintyEquivalence
from tsmdp_ppl._learners.epochs import Epoch, EpochRule
from tsmdp_ppl._learners.policy_ucb import PolicyUCB
from tsmdp_ppl._learners.psrl import PSRL
from tsmdp_ppl._learners.tsmdp import TSMDP
from tsmdp_ppl._learners.ucrl2 import UCRL2
from tsmdp_ppl._logs.reader import read_log
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.rewards import Rewards
from tsmdp_ppl._model.transitions import Transitions
from tsmdp_ppl._planning.solve import Solution, solve
from tsmdp_ppl._reports.comparison import compare
from tsmdp_ppl._theory.analysis import Analysis, analyze
from tsmdp_ppl._theory.divergence import marginal_kl

__all__ = [
    "MDP",
    "PSRL",
    "TSMDP",
    "UCRL2",
    "Agent",
    "Analysis",
    "CertaintyEquivalence",
    "Epoch",
    "EpochRule",
    "History",
    "Learner",
    "Loo",
    "ModelCheck",
    "ParametricMDP",
    "PolicyUCB",
    "Posterior",
    "Rewards",
    "Solution",
    "Step",
    "TSMDPError",
    "TSMDPWarning",
    "Transitions",
    "__version__",
    "analyze",
    "compare",
    "fit",
    "load_sweep",
    "marginal_kl",
    "read_log",
    "simulate",
    "solve",
    "sweep",
]
