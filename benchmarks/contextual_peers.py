"""Other libraries on a labelled table: python -m benchmarks.contextual_peers TABLE.csv [--tune].

It runs in the peers' environment, and its last line of output is JSON.
"""

import json
import sys
import time

import numpy as np
import pandas as pd

SEEDS, ROUNDS = range(1, 5), 5000
EXPLORATION = ["--epsilon 0", "--regcbopt", "--squarecb", "--cover 3"]
SETTINGS = [f"{how} -l {rate}" for how in EXPLORATION for rate in (0.1, 0.5, 2)]


def order(rows, seed):
    """The rows that a seed plays."""
    return np.random.default_rng(seed).permutation(rows)[:ROUNDS]


def vowpal_wabbit(x, labels, seed, setting=""):
    """Rewards, and CPU seconds a round. Turning rows into its text format is not timed."""
    from vowpalwabbit import Workspace

    users = ["shared |U " + " ".join(f"f{j}:{v:.5g}" for j, v in enumerate(row) if v) for row in x]
    arms, rng = [f"|A a{arm}" for arm in range(labels.max() + 1)], np.random.default_rng(seed)
    learner = Workspace(f"--cb_explore_adf -q UA --quiet --random_seed {seed} {setting}")
    wins, start = [], time.process_time()
    for i in order(len(x), seed):
        chances = np.array(learner.predict([users[i], *arms]), float)
        arm = rng.choice(len(arms), p=chances / chances.sum())
        wins.append(int(arm == labels[i]))
        told = f"0:{-wins[-1]}:{chances[arm]} {arms[arm]}"
        learner.learn([users[i], *arms[:arm], told, *arms[arm + 1 :]])
    seconds = time.process_time() - start
    learner.finish()
    return np.mean(wins), seconds / len(wins)


def bayesianbandits(x, labels, seed):
    """Its logistic regression for each arm, by Laplace steps."""
    import bayesianbandits as peer

    x = np.c_[x, np.ones(len(x))]
    arms = [peer.Arm(arm, learner=peer.BayesianGLM(alpha=1.0)) for arm in range(labels.max() + 1)]
    agent = peer.ContextualAgent(arms, peer.ThompsonSampling(), random_seed=seed)
    wins, start = [], time.process_time()
    for i in order(len(x), seed):
        wins.append(int(agent.pull(x[i : i + 1])[0] == labels[i]))
        agent.update(x[i : i + 1], np.array(wins[-1:]))
    return np.mean(wins), (time.process_time() - start) / len(wins)


def main(path, tune):
    table = pd.read_csv(path)
    labels = pd.factorize(table.pop("label"), sort=True)[0]
    x = pd.get_dummies(table, dtype=float).astype(float)
    x = np.where(x.nunique() > 2, (x - x.mean()) / x.std(), x)
    found = {"vw": np.mean([vowpal_wabbit(x, labels, seed) for seed in SEEDS], 0).tolist()}
    if tune:
        best = max(SETTINGS, key=lambda setting: vowpal_wabbit(x, labels, 0, setting)[0])
        found["tuned"] = np.mean([vowpal_wabbit(x, labels, seed, best)[0] for seed in SEEDS])
        found["bayesianbandits"] = bayesianbandits(x, labels, SEEDS[0])
    return found


if __name__ == "__main__":
    print("\n" + json.dumps(main(sys.argv[1], "--tune" in sys.argv)))
