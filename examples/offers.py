"""Learn which offer suits which visitor, a day's visitors at a time."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesbandit as bb

out = Path(sys.argv[1] if len(sys.argv) > 1 else "results/offers")
out.mkdir(parents=True, exist_ok=True)
days, rng = 2 if os.environ.get("BAYESBANDIT_QUICK") else 30, np.random.default_rng(0)


def visitors(count):
    """In place of pd.read_excel("visitors.xlsx")."""
    countries = rng.choice(["NO", "SE", "DK", "FI", "IS", "EE", "LV"], count)
    return pd.DataFrame({"country": countries, "age": rng.integers(18, 80, count)})


def purchases(users, offers):
    """In place of the shop. The young like coupons, and Norwegians gifts."""
    coupon, gift = (
        (offers == "coupon") & (users.age < 35),
        (offers == "gift") & (users.country == "NO"),
    )
    return rng.random(len(users)) < 0.05 + 0.1 * (coupon | gift)


features = bb.Features(visitors(1000), "country + bs(age, df=4)")
arms = bb.Arms(["coupon", "gift", "nothing"])
problem = bb.Problem(bb.models.glm(arms, features), arms, contexts=features)
agent = bb.Agent(problem, bb.Thompson(), seed=0)  # With store="offers.db", it outlives the process.
for _ in range(days):
    made = agent.select_for(today := visitors(500))
    agent.observe_many(made.id, purchases(today, made.action))

swedes = pd.DataFrame({"country": "SE", "age": range(18, 80)}).set_index("age", drop=False)
rates = agent.posterior.predict(swedes)
print(problem, f"\n\nExpected purchases in Sweden, by age:\n{rates[::15].round(3)}")
rates.plot(ylabel="Chance of a purchase, in Sweden").figure.savefig(out / "offers.png", dpi=150)
