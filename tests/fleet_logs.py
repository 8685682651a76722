"""An export of a fleet, as untidy as a real one, made without the library."""

import numpy as np
import pandas as pd

SITES, ACTIONS = ["north", "south", "west"], ["run", "service", "replace"]
WEAR, MEND = np.array([0.1, 0.2, 0.4]), 0.7
RUNNING, WORK = np.array([0, 4, 12, 30, 200]), np.array([0, 45, 160])
OPTIONS = {"period": "7D", "gaps": "skip"}
FLAGS = ["--period", "7D", "--gaps", "skip"]


def kernel(wear=WEAR, mend=MEND):
    """[S, A, S] and the rewards [S, A], where a state is 5 x site + grade."""
    probs = np.zeros((15, 3, 15))
    for site, grade, action, mended, worn in np.ndindex(3, 5, 3, 2, 2):
        after = 0 if action == 2 else grade - (action == 1 and mended and 0 < grade < 4)
        chance = (mend if mended else 1 - mend) * (wear[site] if worn else 1 - wear[site])
        probs[5 * site + grade, action, 5 * site + min(after + worn, 4)] += chance
    return probs, -np.tile(RUNNING[:, None] + WORK, (3, 1))


def history(units=40, weeks=80, seed=0, noise=0.0):
    """Mostly run to failure, with a service now and then. The last week has no action yet."""
    rng, (probs, rewards), rows = np.random.default_rng(seed), kernel(), []
    for unit in range(units):
        state = 5 * (unit % 3)
        for week in range(weeks):
            action = 2 if state % 5 == 4 else int(state % 5 > 0 and rng.random() < 0.1)
            cost = round(rng.normal(-rewards[state, action], noise), 2)
            date = pd.Timestamp("2024-01-01") + pd.Timedelta(days=7 * week)
            taken = (ACTIONS[action], cost) if week < weeks - 1 else (None, None)
            rows.append((f"M{unit + 1}", date, SITES[unit % 3], state % 5, *taken))
            state = rng.choice(15, p=probs[state, action])
    frame = pd.DataFrame(rows, columns=["unit", "date", "site", "grade", "action", "cost"])
    return frame.astype({"grade": "Int64"})


def untidy(frame, seed=0):
    """With missed inspections, empty grades and copied rows, in no order."""
    rng, past = np.random.default_rng(seed), frame["date"] < frame["date"].max()
    frame = frame.assign(grade=frame["grade"].mask(past & (rng.random(len(frame)) < 0.02)))
    frame = frame[~past | (rng.random(len(frame)) > 0.05)]
    return pd.concat([frame, frame.sample(25, random_state=seed)]).sample(frac=1, random_state=seed)


def with_missed_weeks(frame, seed=0):
    """A week in which nothing was done has an empty action, or now and then no row."""
    idle = frame["action"] == "run"
    return frame.assign(action=frame["action"].mask(idle))[
        ~idle | (np.random.default_rng(seed).random(len(frame)) > 0.05)
    ]


def counted(frame):
    """[S, A, S], by joining each row to its unit's row of a week later."""
    rows = frame.drop_duplicates().dropna(subset="grade")
    rows = rows.assign(state=5 * rows["site"].map(SITES.index) + rows["grade"].astype(int))
    pairs = rows.merge(rows.assign(date=rows["date"] - pd.Timedelta(days=7)), on=["unit", "date"])
    table = np.zeros((15, 3, 15), dtype=int)
    np.add.at(table, (pairs["state_x"], pairs["action_x"].map(ACTIONS.index), pairs["state_y"]), 1)
    return table


def dense(mdp, counts):
    table = np.zeros((*counts.shape[:2], mdp.num_states), dtype=counts.dtype)
    np.add.at(table, (*np.indices(counts.shape)[:2], mdp.next_states), counts)
    return table
