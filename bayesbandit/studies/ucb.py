"""Thompson against posterior UCB at each β, Bayes-UCB, UCB1 and KL-UCB."""

import bayesbandit as bb
from bayesbandit.studies import Findings, Setup, regret_table
from bayesbandit.studies._figures import band, legend, panels

BETAS = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3)


def run(setup: Setup) -> Findings:
    """Tune β, and then race the winner against the others on runs that it was not tuned on."""
    horizon, runs = setup.size(horizon=(1000, 1000), runs=(512, 10_000))
    problem = bb.Problem(bb.models.beta_bernoulli(10), bb.Arms(10))
    size = {"horizon": horizon, "runs": runs, "executor": setup.executor}
    tuned = bb.tune(problem, bb.PosteriorUCB, BETAS, seed=setup.seed, **size)
    rivals = {
        "Thompson": bb.Thompson(),
        "Bayes-UCB": bb.BayesUCB(),
        "KL-UCB": bb.KLUCB(),
        "UCB1": bb.UCB1(),
    }
    policies = {f"Posterior UCB, β = {tuned.best:g}": tuned.policy, **rivals}
    result = bb.simulate(problem, policies, seed=tuned.fresh.attrs["seed"], **size)
    table = regret_table(result)

    title = "10 Bernoulli arms, uniform priors"
    regret, sweep = bb.plots.regret(result), panels()
    regret.set_title(title)
    band(sweep, BETAS, tuned.table["regret"], tuned.table["regret_se"], "Posterior UCB", marker="o")
    for name in rivals:
        mean, error = table.loc[name]
        band(sweep, [BETAS[0], BETAS[-1]], mean, error, name, linestyle="--")
    sweep.set(xlabel="β", ylabel=f"Regret after {horizon} rounds", title=title, ylim=(0, None))
    legend(sweep, loc="upper left", bbox_to_anchor=(1.01, 1))
    return Findings(
        f"{runs} runs of {horizon} rounds on {title}. β = {tuned.best:g} won the sweep; `regret` "
        "is from fresh runs.",
        {"regret": table, "sweep": tuned.table.rename(index="β = {:g}".format)},
        {"regret": regret, "sweep": sweep},
    )
