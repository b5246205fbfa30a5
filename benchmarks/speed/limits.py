"""The rows on waiting, growth and memory."""

import os
import subprocess
import sys
import tempfile
import time

import jax
import numpy as np
from scipy.special import expit

import bayesbandit as bb
from benchmarks.speed import problems
from benchmarks.speed.races import simulated
from benchmarks.speed.timing import Limit, Setup

_READING = "pending", "check"
_START = "import bayesbandit as bb; from benchmarks.speed import problems\n"
_FIRST_DECISION = _START + "bb.Agent(problems.clicks(10), bb.Thompson(), seed=0).select()"
_ROWS = """
import jax, numpy as np, numpyro, numpyro.distributions as dist, pandas as pd

rng = np.random.default_rng(0)
log = pd.DataFrame({"arm": rng.integers(10, size=200), "y": rng.binomial(1, 0.2, 200)})

def model(arm, y=None):
    level = numpyro.sample("level", dist.Normal(0, 2))
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    effect = numpyro.sample("effect", dist.Normal(0, 1).expand([10]))
    numpyro.sample("y", dist.Bernoulli(logits=level + spread * effect[arm]), obs=y)
"""
_NUTS = """
from numpyro.infer import MCMC, NUTS

fit = MCMC(NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False)
fit.run(jax.random.key(0), log.arm.to_numpy(), log.y.to_numpy())
np.asarray(fit.get_samples()["level"])
"""
_AGENT = """
import bayesbandit as bb

agent = bb.Agent(bb.Problem(lambda arm: model(arm), bb.Arms(10)), bb.Thompson(), seed=0)
agent.update_from(log, action="arm", y="y")
agent.select()
"""


def cold(setup: Setup) -> list[Limit]:
    """A new process for each repeat. Bytecode is kept, as it is after an ordinary install."""
    with tempfile.TemporaryDirectory() as folder:
        plain = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        plain["PYTHONPYCACHEPREFIX"] = f"{folder}/bytecode"
        cached = plain | {"BAYESBANDIT_CACHE": folder}
        _seconds(_FIRST_DECISION, cached)
        cases = [("import numpyro", plain), (_FIRST_DECISION, plain), (_FIRST_DECISION, cached)]
        times = [[_seconds(*case) for case in cases] for _ in range(setup.repeats)]
    base, *ours = np.median(times, axis=0)
    return [
        Limit(
            f"First decision, {how}, over `import numpyro`", f"{t:.2f} s; {base:.2f} s", t / base, 2
        )
        for how, t in zip(("no cache", "cached"), ours, strict=True)
    ]


def sampled(setup: Setup) -> list[Limit]:
    """A new process loads 200 rows into a hierarchical model and decides; or fits it by NUTS."""
    with tempfile.TemporaryDirectory() as folder:
        cached = os.environ | {"BAYESBANDIT_CACHE": folder}
        nuts, first, second = (_seconds(_ROWS + x, cached) for x in (_NUTS, _AGENT, _AGENT))
    return [
        Limit(
            "A hierarchical model's first decision, over a NUTS fit",
            f"{first:.1f} s; {nuts:.1f} s",
            first / nuts,
            1,
        ),
        Limit(
            "The same in a second process, over the first", f"{second:.1f} s", second / first, 1 / 3
        ),
    ]


def recompiles(setup: Setup) -> list[Limit]:
    """Each round has a context of its own, so the sampler's table gains a row."""
    rng, events = np.random.default_rng(0), list[str]()
    agent = bb.Agent(problems.with_contexts(), bb.Thompson(), seed=0)
    for t, x in enumerate(rng.normal(size=5000)):
        agent.observe((made := agent.select(x)).id, rng.random() < expit(x * (made.action - 1)))
        if t == 0:
            jax.monitoring.register_event_duration_secs_listener(
                lambda name, *_, **__: events.append(name)
            )
    count = sum(name.endswith("jaxpr_to_mlir_module_duration") for name in events)
    what = "Compilations after a sampled agent's first round"
    return [Limit(what, f"5,000 rounds of {agent.problem.inference.name}", count, 0, "")]


def greedy(setup: Setup) -> list[Limit]:
    problem = problems.bundles(6)
    ours, base = (
        simulated(setup, problem, 2048, 500, policy)[0].median
        for policy in (bb.Greedy(), bb.Thompson())
    )
    what = "Greedy over Thompson, on log-normal sums over 63 subsets"
    return [Limit(what, f"{1e6 * ours:.2f} µs; {1e6 * base:.2f} µs", ours / base, 3)]


def commands(setup: Setup) -> list[Limit]:
    """The quickest of three runs each."""
    with tempfile.TemporaryDirectory() as folder:
        bb.Agent(problems.clicks(10), bb.Thompson(), store=(store := f"{folder}/s.db")).close()
        lines = {"--help": ["--help"]} | {f"store {x}": ["store", x, store] for x in _READING}
        run = "from bayesbandit.cli import app; app({})".format
        quiet = "import os, sys; sys.stdout = open(os.devnull, 'w'); "
        base, *ours = (
            min(_seconds(quiet + code, dict(os.environ)) for _ in range(3))
            for code in ("import pandas", *map(run, lines.values()))
        )
    return [
        Limit(f"`bayesbandit {x}`, over `import pandas`", f"{t:.2f} s; {base:.2f} s", t / base, 2)
        for x, t in zip(lines, ours, strict=True)
    ]


def growth(setup: Setup) -> list[Limit]:
    def seconds(problem: object, runs: int, horizon: int) -> float:
        return simulated(setup, problem, runs, horizon)[0].median * runs * horizon

    clicks, bridge = problems.clicks, problems.bridge
    base = seconds(clicks(10), 1024, 250)
    pairs = {
        "runs, 1,024 to 10,240": (base, seconds(clicks(10), 10240, 250)),
        "rounds, 250 to 2,500": (base, seconds(clicks(10), 1024, 2500)),
        "arms, 10 to 100": (base, seconds(clicks(100), 1024, 250)),
        "edges, 220 to 2,244": (seconds(bridge(20), 256, 200), seconds(bridge(66), 256, 200)),
    }
    return [
        Limit(f"Time for ten times the {what}", f"{small:.2f} s; {large:.2f} s", large / small, 12)
        for what, (small, large) in pairs.items()
    ]


def memory(setup: Setup) -> list[Limit]:
    call = "bb.simulate(problems.clicks(10), bb.Thompson(), horizon=200, runs={}, progress=False)"
    small, large = _peak_megabytes(call.format(5_000), call.format(50_000))
    what = "Peak memory for ten times the runs, 5,000 to 50,000"
    return [Limit(what, f"{small:.0f} MB; {large:.0f} MB", large / small, 1.1)]


def philadelphia(setup: Setup) -> list[Limit]:
    problem = f"problems.roads({str(setup.road('Philadelphia'))!r}, 1, 1690)"
    (peak,) = _peak_megabytes(f"bb.simulate({problem}, bb.Thompson(), horizon=100, runs=8)")
    return [Limit("Peak memory, Philadelphia", "8 runs of 100 rounds", peak, 1000, " MB")]


def _seconds(code: str, environment: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    return time.perf_counter() - began


def _peak_megabytes(*statements: str) -> list[float]:
    """A new process's peak resident memory after each statement.

    `getrusage` would not do: a child inherits its parent's peak.
    """
    peak = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])\n"
    code = _START + "".join(statement + peak for statement in statements)
    output = subprocess.check_output([sys.executable, "-c", code])
    return [int(kibibytes) * 1024 / 1e6 for kibibytes in output.split()]


ROWS = {
    row.__name__: row
    for row in (cold, sampled, recompiles, greedy, commands, growth, memory, philadelphia)
}
