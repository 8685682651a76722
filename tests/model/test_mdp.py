import numpy as np
import pytest

import tsmdp_ppl as tp

PROBS = np.full((3, 2, 3), 1 / 3)
REWARDS = np.zeros((3, 2))


def with_row(row):
    probs = PROBS.copy()
    probs[2, 1] = row
    return probs


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"probs": with_row([0.45, 0.9, 0.45])}, "state 2, action 1 sum to 1.8, not 1"),
        ({"probs": with_row([np.nan, 0.5, 0.5])}, "state 2, action 1 include NaN"),
        ({"probs": with_row([-0.5, 1, 0.5])}, "state 2, action 1 include -0.5"),
        ({"probs": with_row([np.inf, 0, 0]), "action_names": ["a", "b"]}, r"action 1 \('b'\) sum to inf"),
        ({"probs": PROBS[:, :, :2]}, r"shape \[S, A, S\]"),
        ({"probs": PROBS[0]}, r"not \(2, 3\)"),
        ({"probs": [[[1.0], [0.5, 0.5]]]}, "rectangular"),
        ({"rewards": np.zeros(3)}, r"rewards must have shape \[S, A\] = \(3, 2\)"),
        ({"rewards": [[0, 0], [np.nan, 0], [0, 0]]}, "reward of state 1, action 0 is nan"),
        ({"next_states": np.full((3, 2, 3), 3)}, r"next_states\[0, 0, 0\] is 3"),
        ({"next_states": np.full((3, 2, 3), -1)}, "is -1"),
        ({"next_states": np.full((3, 2, 3), 0.5)}, "is 0.5"),
        ({"next_states": np.zeros((3, 2, 2))}, "shape of probs"),
        ({"allowed": [[1, 1], [0, 0], [1, 1]]}, "every action is masked in state 1"),
        ({"allowed": [1, 1]}, "allowed must have shape"),
        ({"start_state": 3}, "start_state is 3, not a whole number from 0 to 2"),
        ({"start_state": "idle"}, "unknown state name 'idle'"),
        ({"policies": [0, 1, 0]}, r"shape \[C, 3\]"),
        ({"policies": [[0, 2, 0]]}, r"policies\[0, 1\] is 2"),
        ({"policies": [[0, 1, 0]], "allowed": [[1, 0]] * 3}, "not allowed: state 1, action 1"),
        ({"action_names": ["a"]}, "list of 2 names"),
        ({"action_names": ["a", "a"]}, "'a' twice"),
    ],
)
def test_bad_tables_name_their_fault(changes, message):
    with pytest.raises(tp.TSMDPError, match=message):
        tp.MDP(**{"probs": PROBS, "rewards": REWARDS} | changes)


def test_the_error_is_a_value_error():
    assert issubclass(tp.TSMDPError, ValueError)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_of_ten_tenths_is_accepted(dtype):
    mdp = tp.MDP(np.full((10, 1, 10), 0.1, dtype=dtype), np.zeros((10, 1)))
    np.testing.assert_allclose(mdp.probs, 0.1, rtol=1e-15)


@pytest.mark.slow
def test_masked_rows_may_hold_anything():
    rewards = np.array([[1, 0], [2, 0], [3, np.inf]])
    solution = tp.solve(tp.MDP(with_row(np.nan), rewards, allowed=[[1, 1], [1, 1], [1, 0]]))
    assert solution.gain == pytest.approx(2)
    assert solution.gaps[2, 1] == np.inf


def test_an_mdp_keeps_its_own_copy():
    probs = PROBS.copy()
    mdp = tp.MDP(probs, REWARDS)
    probs[:] = 0
    assert mdp.probs.sum() == pytest.approx(6)
    with pytest.raises(ValueError, match="read-only"):
        mdp.probs[0] = 0


def test_elimination_too_wide_for_memory_states_the_limit(monkeypatch):
    successors = np.random.default_rng(0).integers(3000, size=(3000, 1, 4))
    mdp = tp.MDP(
        np.full((3000, 1, 4), 0.25), np.zeros((3000, 1)), next_states=successors, policies=[[0] * 3000]
    )
    monkeypatch.setenv("TSMDP_MEMORY_LIMIT_GIB", "0.1")
    with pytest.raises(tp.TSMDPError, match="planning over 3,000 states.*the limit is 0.1 GiB"):
        tp.solve(mdp)
