"""The public names."""

from tsmdp_ppl._decisions.recommendation import Recommendation
from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._evidence.rewards import Rewards
from tsmdp_ppl._evidence.transitions import Transitions
from tsmdp_ppl._experiments.store import load_sweep
from tsmdp_ppl._experiments.sweep import sweep
from tsmdp_ppl._inference.check import ModelCheck
from tsmdp_ppl._inference.fit import Posterior, fit
from tsmdp_ppl._inference.loo import Loo
from tsmdp_ppl._io.logs.reader import Log, read_log
from tsmdp_ppl._jax.compile_cache import use_cache
from tsmdp_ppl._layout.criteria import Discounted, Episodes
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.certainty import CertaintyEquivalence
from tsmdp_ppl._learners.directed import InformationDirected
from tsmdp_ppl._learners.epochs import Epoch, EpochRule
from tsmdp_ppl._learners.imed import IMEDRL
from tsmdp_ppl._learners.klucrl import KLUCRL
from tsmdp_ppl._learners.policy_ucb import PolicyUCB
from tsmdp_ppl._learners.psrl import PSRL
from tsmdp_ppl._learners.thompson import TSMDP
from tsmdp_ppl._learners.ucrl2 import UCRL2
from tsmdp_ppl._learners.ucrl3 import UCRL3
from tsmdp_ppl._model.mdp import MDP
from tsmdp_ppl._model.steps.dynamics import dynamics
from tsmdp_ppl._model.steps.jumps import jumps
from tsmdp_ppl._model.steps.masses import Capped
from tsmdp_ppl._parametric import ParametricMDP
from tsmdp_ppl._planning.evaluation import Evaluation, evaluate
from tsmdp_ppl._planning.solve import Solution, solve
from tsmdp_ppl._results.comparison import compare
from tsmdp_ppl._run.agent import Agent
from tsmdp_ppl._run.replay import Replay, replay
from tsmdp_ppl._run.simulation import simulate
from tsmdp_ppl._sampling.sampler import Sampler
from tsmdp_ppl._theory.analysis import Analysis, analyze
from tsmdp_ppl._theory.divergence import marginal_kl
from tsmdp_ppl._util.errors import TSMDPError, TSMDPWarning
from tsmdp_ppl._util.version import VERSION as __version__

__all__ = [
    "IMEDRL",
    "KLUCRL",
    "MDP",
    "PSRL",
    "TSMDP",
    "UCRL2",
    "UCRL3",
    "Agent",
    "Analysis",
    "Capped",
    "CertaintyEquivalence",
    "Discounted",
    "Episodes",
    "Epoch",
    "EpochRule",
    "Evaluation",
    "History",
    "InformationDirected",
    "Learner",
    "Log",
    "Loo",
    "ModelCheck",
    "ParametricMDP",
    "PolicyUCB",
    "Posterior",
    "Recommendation",
    "Replay",
    "Rewards",
    "Sampler",
    "Solution",
    "Step",
    "TSMDPError",
    "TSMDPWarning",
    "Transitions",
    "__version__",
    "analyze",
    "compare",
    "dynamics",
    "evaluate",
    "fit",
    "jumps",
    "load_sweep",
    "marginal_kl",
    "read_log",
    "replay",
    "simulate",
    "solve",
    "sweep",
    "use_cache",
]
