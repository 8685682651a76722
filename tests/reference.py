"""Answers from an independent implementation in NumPy and SciPy."""

# Gains from the multichain linear program (HiGHS).
TABLES = {
    "period 2": {"probs": [[[0.0, 1.0]], [[1.0, 0.0]]], "rewards": [[0.0], [1.0]], "gains": [0.5, 0.5]},
    "two absorbing states, reached by a choice": {
        "probs": [
            [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
            [[0.0, 1.0, 0.0], [0.0, 1.0, 0.0]],
            [[0.0, 0.0, 1.0], [0.0, 0.0, 1.0]],
        ],
        "rewards": [[9.0, 0.0], [1.0, 1.0], [2.0, 2.0]],
        "gains": [2.0, 1.0, 2.0],
    },
    "communicating, but the myopic policy is multichain": {
        "probs": [
            [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]],
            [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
            [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]],
        ],
        "rewards": [[1.0, 0.0], [2.0, 0.0], [1.5, 0.0]],
        "gains": [2.0, 2.0, 2.0],
    },
    "duplicate actions: ties go to the lowest index": {
        "probs": [[[0.5, 0.5], [0.5, 0.5]], [[0.3, 0.7], [0.3, 0.7]]],
        "rewards": [[1.0, 1.0], [0.0, 0.0]],
        "gains": [0.375, 0.375],
    },
    "the best-paying action is not allowed": {
        "probs": [[[0.9, 0.1], [0.1, 0.9]], [[0.5, 0.5], [0.0, 1.0]]],
        "rewards": [[0.0, 0.0], [1.0, 5.0]],
        "gains": [0.6428571429, 0.6428571429],
        "allowed": [[True, True], [True, False]],
    },
    "a rare move to a slightly better state": {
        "probs": [[[1.0, 0.0], [0.999999, 1e-06]], [[0.0, 1.0], [0.0, 1.0]]],
        "rewards": [[1.0, 0.0], [1.001, 1.001]],
        "gains": [1.001, 1.001],
    },
}

# (theta, capacity, first state that serves fast, gain); thresholds from Howard's policy iteration.
QUEUES = [
    (0.05, 50, 41, 0.4905),
    (0.2, 50, 18, 1.9200060198),
    (0.3, 50, 8, 2.5996896552),
    (0.4, 50, 5, 2.9389771284),
    (0.6, 50, 3, 3.4171784232),
    (0.8, 50, 1, 2.7141434263),
    (0.95, 50, 1, 1.5133333333),
    (0.4, 500, 5, 2.9389771284),
    (0.79, 500, 1, 3.1205),
]

# (counts of the mileage increments in Rust (1987), first state that replaces, gain)
BUSES = [((1682, 2555, 55), 74, -0.1681853608), ((1715, 2522, 55), 73, -0.1671348249)]

# Algorithm 1 with exact posterior draws and exact planning: (mean, sd) over seeds.
# The queue on 91 points at theta = 0.4, by (epoch rule, horizon).
GRID_QUEUE_RUNS = {
    ("return", 10000): {
        "seeds": 2000,
        "suboptimal_steps": (3462.58, 3252.8),
        "gap_regret": (3017.25, 4651.83),
        "epochs": (224.0, 159.43),
    },
    ("guarded", 10000): {
        "seeds": 2000,
        "suboptimal_steps": (693.85, 527.89),
        "gap_regret": (27.39, 17.92),
        "epochs": (361.61, 50.09),
    },
    ("guarded", 100000): {
        "seeds": 500,
        "suboptimal_steps": (724.03, 585.04),
        "gap_regret": (29.03, 19.48),
        "epochs": (3782.89, 166.12),
    },
}
STALLED_SHARE = 0.316  # under "return", the runs with fewer than 50 epochs at t = 10,000

# two_state at up = (0.7, 0.4), down = (0.2, 0.5) under "return", by horizon.
TWO_STATE_RUNS = {
    1000: {
        "seeds": 4000,
        "suboptimal_steps": (28.69, 19.08),
        "gap_regret": (9.56, 6.36),
        "epochs": (232.92, 15.99),
    },
    10000: {
        "seeds": 2000,
        "suboptimal_steps": (44.27, 20.8),
        "gap_regret": (14.76, 6.93),
        "epochs": (2237.95, 47.33),
    },
    100000: {
        "seeds": 400,
        "suboptimal_steps": (61.98, 24.71),
        "gap_regret": (20.66, 8.24),
        "epochs": (22240.57, 148.75),
    },
}

# Finite families of two_state. A parameter is (up[0], up[1], down[0], down[1]), and the first is the truth.
# marginal_kl is by confusing parameter and suboptimal policy. Problem (3) was solved by one linear program for
# each elimination order and choice of attaining parameters.
FAMILIES = {
    "independent unknowns": {
        "parameters": [
            [0.7, 0.4, 0.2, 0.5],
            [0.7, 0.4, 0.2, 0.1],
            [0.7, 0.8, 0.2, 0.5],
            [0.7, 0.8, 0.2, 0.1],
            [0.7, 0.9, 0.2, 0.5],
            [0.7, 0.9, 0.2, 0.1],
        ],
        "optimal_policies": [[0, 0], [0, 1], [1, 0], [1, 1], [1, 0], [1, 1]],
        "confusing_parameters": [1, 2, 3, 4, 5],
        "suboptimal_policies": [[0, 1], [1, 0], [1, 1]],
        "marginal_kl": [
            [0.2979816139, 0.0, 0.2270336106],
            [0.0, 0.1273028337, 0.2121713894],
            [0.2979816139, 0.1273028337, 0.439205],
            [0.0, 0.250227865, 0.4170464417],
            [0.2979816139, 0.250227865, 0.6440800523],
        ],
        "theorem1_constant": 11.211196,
        "lower_bound_steps": 4.713171,
        "lower_bound_regret": 1.525348,
    },
    "coupled unknowns": {
        "parameters": [
            [0.7, 0.4, 0.2, 0.5],
            [0.7, 0.8, 0.2, 0.8],
            [0.7, 0.1, 0.2, 0.1],
            [0.7, 0.9, 0.2, 0.1],
        ],
        "optimal_policies": [[0, 0], [1, 0], [0, 1], [1, 1]],
        "confusing_parameters": [1, 2, 3],
        "suboptimal_policies": [[0, 1], [1, 0], [1, 1]],
        "marginal_kl": [
            [0.1301670716, 0.1273028337, 0.3113463011],
            [0.2979816139, 0.1037462265, 0.3999439881],
            [0.2979816139, 0.250227865, 0.6440800523],
        ],
        "theorem1_constant": 8.476276,
        "lower_bound_steps": 3.211858,
        "lower_bound_regret": 0.950754,
    },
    "every alternative shows under the optimal policy": {
        "parameters": [[0.7, 0.4, 0.2, 0.5], [0.3, 0.4, 0.2, 0.5], [0.7, 0.4, 0.6, 0.5]],
        "optimal_policies": [[0, 0], [1, 0], [0, 1]],
        "confusing_parameters": [],
        "suboptimal_policies": [[0, 1], [1, 0]],
        "marginal_kl": [],
        "theorem1_constant": 0.0,
        "lower_bound_steps": 0.0,
        "lower_bound_regret": 0.0,
    },
}
