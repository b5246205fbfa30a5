"""How often off-policy intervals cover, on logs that Thompson sampling made.

python -m benchmarks.adaptive [LOGS]

The logs come from plain NumPy, with propensities from 1,000 repeats as an agent's are. It exits
with 1 if an interval covers under 93% of the time, or a sequence errs in over 5% of the logs.
"""

import sys

import numpy as np
import pandas as pd

from bayesbandit.analysis.offline.adaptive import by_arm, by_round
from bayesbandit.analysis.offline.logs import read_log
from bayesbandit.analysis.offline.rewards import encode
from bayesbandit.analysis.offline.targets import read_target

PEEKS = (20, 50, 100, 150, 200, 300, 400, 500)


def thompson_logs(rates, count, rounds, rng, batch=10):
    """Arms, clicks and propensities, each shaped (logs, rounds). It learns after each batch."""
    shapes, found, logs = np.ones((2, count, len(rates))), [], np.arange(count)
    for _ in range(rounds // batch):
        wins = rng.beta(*shapes, (1000 + batch, *shapes.shape[1:])).argmax(2)
        for arms in wins[:batch]:
            clicks = rng.random(count) < rates[arms]
            found.append((arms, clicks, (1 + (wins[batch:] == arms).sum(0)) / 1001))
            shapes[1 - clicks, logs, arms] += 1
    return [np.transpose(x) for x in zip(*found, strict=True)]


def coverage(rates, count, general):
    """By arm: how often the interval covers, how often the sequence ever errs, and their widths.

    With `general` it is the method for logs with contexts, and the sequence is judged only once.
    """
    rates, rows = np.array(rates), []
    for arms, y, p in zip(
        *thompson_logs(rates, count, PEEKS[-1], np.random.default_rng(0)), strict=True
    ):
        frame, erred = pd.DataFrame({"arm": arms, "y": y, "p": p}), np.zeros(len(rates), bool)
        for stop in PEEKS[-1:] if general else PEEKS:
            log = read_log(
                frame[:stop], action="arm", y="y", propensity="p", trials=None, others=[]
            )
            each = [
                by_round(log, [read_target({arm: 1}, log)], encode(log.table, []), 0.95)
                if general
                else by_arm(log, np.eye(len(rates))[arm], arms[:stop], 0.95)
                for arm in range(len(rates))
            ]
            dr, sequence = (np.array([x[name][1:3] for x in each]).T for name in ("dr", "sequence"))
            erred |= (rates < sequence[0]) | (rates > sequence[1])
        covered = (dr[0] <= rates) & (rates <= dr[1])
        rows.append([covered, erred, *(np.ptp(x.clip(0, 1), 0) for x in (dr, sequence))])
    return pd.DataFrame(np.mean(rows, 0).T, rates, ["covers", "errs", "width", "sequence_width"])


if __name__ == "__main__":
    count, missed = int(sys.argv[1]) if sys.argv[1:] else 1000, False
    for general in (False, True):
        for rates in ([0.3, 0.3, 0.3], [0.2, 0.3, 0.5]):
            table = coverage(rates, count, general)
            print("By round" if general else "By arm", table.round(3), sep="\n", flush=True)
            missed |= table["covers"].min() < 0.93 or table["errs"].max() > 0.05
    sys.exit(int(missed))
