"""The commands, run in this process through their real entry point."""

import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

from bayesbandit.cli import app, main

EDGES = "from,to,time\na,b,1\nb,c,1\na,c,5\nc,a,1\nc,d,0\n"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder; gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(*arguments, **files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(text)
        monkeypatch.setattr(sys, "argv", ["bayesbandit", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.mark.slow
def test_route_learns_the_true_best(command, tmp_path):
    costs = "from,to,cost\na,b,9\nb,c,9\na,c,5\nc,a,1\nc,d,2\n"
    status, out, _ = command(
        *"route net.csv --source a --target d --truth flow.csv --runs 8 --json".split(),
        *"--policy thompson --horizon 60".split(),
        net_csv=EDGES,
        flow_csv=costs,
    )
    report = json.loads(out)
    assert status == 0
    assert report["policies"]["thompson"]["route"] == {
        "nodes": ["a", "c", "d"],
        "free_flow_time": 5,
        "true_time": 7,
    }
    assert report["best"]["free-flow best"]["nodes"] == ["a", "b", "c", "d"]
    assert 1 < report["policies"]["thompson"]["ratio_to_optimal"] < 20 / 7
    assert [(tmp_path / file).stat().st_size > 0 for file in report["files"]] == [True, True]


@pytest.mark.slow
def test_route_draws_trips_between_zones(command, shared):
    network = shared / "data" / "roads" / "Anaheim_net.tntp"
    flags = "--trips --policy thompson --runs 2 --horizon 5 --json".split()
    status, out, _ = command("route", network, *flags)
    assert status == 0 and json.loads(out)["pairs"] == 38 * 37
    assert "or else --trips" in command("route", network, "--source", 1)[2]


@pytest.mark.slow
def test_route_on_real_roads_draws_a_map(command, shared, tmp_path):
    network = shared / "data" / "roads" / "SiouxFalls_net.tntp"
    flags = "--source 1 --target 15 --policy greedy --runs 2 --horizon 5 --out figures".split()
    status, out, _ = command("route", network, *flags)
    assert status == 0 and "free flow time 23" in out
    assert (tmp_path / "figures" / "map.png").exists()


@pytest.mark.slow
def test_analyze_gives_the_closed_form(command):
    log = "Weekly export\nVariant;Sales;Visits\n$5 off;12;100\n\n=1+1;18;100\n"
    flags = "--action variant --y sales --trials visits --json".split()
    status, out, _ = command("analyze", "log.csv", *flags, log_csv=log)
    best, other = json.loads(out)["arms"]
    assert (status, best["action"], other["action"], best["count"]) == (0, "=1+1", "$5 off", 100)
    assert [best["lower"], best["upper"]] == pytest.approx(stats.beta(19, 83).interval(0.95), 1e-3)
    assert best["mean"] == pytest.approx(19 / 102)
    assert best["probability_best"] == pytest.approx(0.879, abs=0.005)


@pytest.mark.slow
def test_analyze_reads_several_outcomes_and_gives_close_intervals(command):
    model = "import bayesbandit as bb\nvisit = bb.models.revenue_per_visitor(2)"
    log = "action,Bought,Basket (EUR)\n" + "a,0,\nb,1,60\n" * 5
    flags = ["--y", "y_bought=Bought,y_basket=Basket (EUR)", "--model", "m.py:visit", "--json"]
    status, out, _ = command("analyze", "log.csv", *flags, log_csv=log, m_py=model)
    best, rng = json.loads(out)["arms"][0], np.random.default_rng(0)
    precision = 4 + 5 / 0.49
    centre = (4 * np.log(40) + 5 * np.log(60) / 0.49) / precision + 0.49 / 2
    revenue = rng.beta(6, 9, 10**6) * rng.lognormal(centre, precision**-0.5, 10**6)
    assert (status, best["action"]) == (0, "b")
    error = (0.025 * 0.975 * (2**-17 + 1e-6)) ** 0.5
    assert (revenue < best["lower"]).mean() == pytest.approx(0.025, abs=4 * error)
    assert (revenue > best["upper"]).mean() == pytest.approx(0.025, abs=4 * error)


SHOP = """
import numpyro, numpyro.distributions as dist
import bayesbandit as bb

def sales(arm):
    rate = numpyro.sample("rate", dist.Gamma(2, 1).expand([2]))
    numpyro.sample("y", dist.Poisson(rate[arm]))

problem = bb.Problem(sales, bb.Arms(["a", "b"]))
"""


@pytest.mark.slow
def test_analyze_with_a_users_model(command):
    flags = "--model shop.py:sales --json".split()
    _, out, _ = command(
        "analyze", "log.csv", *flags, log_csv="action,y\nb,7\na,1\nb,3\n", shop_py=SHOP
    )
    assert {row["action"]: row["mean"] for row in json.loads(out)["arms"]} == {"b": 4, "a": 1.5}


@pytest.mark.slow
def test_analyze_gives_a_model_its_arms_in_natural_order(command):
    model = "import bayesbandit as bb\nsales = bb.models.poisson_demand([5, 10], shape=1, rate=1)"
    log = "action,y\n$10.00,1\n$5.00,7\n"
    flags = "--model m.py:sales --json".split()
    _, out, _ = command("analyze", "log.csv", *flags, log_csv=log, m_py=model)
    means = {row["action"]: row["mean"] for row in json.loads(out)["arms"]}
    assert means == pytest.approx({"$5.00": 5 * 8 / 2, "$10.00": 10 * 2 / 2})


@pytest.mark.slow
def test_simulate_a_users_problem(command):
    flags = ["--policy", "Uniform", "--policy", "epsilon-greedy(0.1)", "--horizon", "50", "--json"]
    _, out, _ = command("simulate", "shop.py:problem", *flags, shop_py=SHOP)
    uniform, learner = json.loads(out)["policies"].values()
    # Two Gamma(2, 1) draws differ by 1.5 on average, and half the rounds lose that.
    assert abs(uniform["cumulative_regret"] - 37.5) < 4 * uniform["cumulative_regret_se"]
    assert learner["cumulative_regret"] < uniform["cumulative_regret"]


@pytest.mark.parametrize(
    ("arguments", "files", "cause"),
    [
        ("route none.csv --source a --target d", {}, "none.csv"),
        ("route n.csv --source z --target d", {"n_csv": EDGES}, "n.csv: The source 'z'"),
        ("route n.csv --source d --target a", {"n_csv": EDGES}, "no route from 'd' to 'a'"),
        ("route n.csv --source a --target d", {"n_csv": EDGES + "d,e,soon\n"}, "n.csv, row 7"),
        ("route n.csv --source a --target d --runs 0", {"n_csv": EDGES}, "runs must be"),
        ("route n.csv --source a --target d --policy best", {}, "'best' is not a policy"),
        ("analyze l.csv", {"l_csv": "action,y\na,1\nb,2\n"}, "l.csv, row 3: y is 2"),
        ("analyze l.csv --y click", {"l_csv": "action,y\na,1\n"}, "click"),
        ("analyze l.csv", {"l_csv": "action,y\n"}, "l.csv"),
        ("analyze l.csv --prior 0 1", {"l_csv": "action,y\na,1\n"}, "--prior needs"),
        ("analyze l.csv --trials n", {"l_csv": "action,y,n\na,1,9\nTotal,1,9"}, "row 3: 'Total'"),
        ("analyze l.csv --trials n", {"l_csv": "action,y,n\nx,3,18\na,1,9\nb,2,9"}, "row 2: 'x'"),
        ("analyze l.csv", {"l_csv": "action,y\nred,1\nRed,0"}, "row 3: 'Red'"),
        ("route n.csv --source a --target d --time walk", {"n_csv": EDGES}, "no column 'walk'"),
        ("simulate shop.py:nothing", {"shop_py": SHOP}, "['problem']"),
        ("simulate shop.py:sales", {"shop_py": SHOP}, "bb.Problem"),
        ("simulate shop.py:problem", {"shop_py": "x = 1\n1 / 0"}, "shop.py, line 2"),
    ],
)
def test_bad_input_gets_one_line(command, arguments, files, cause):
    status, out, errors = command(*arguments.split(), **files)
    assert (status, out, errors.count("\n")) == (1, "", 1)
    assert cause in errors


@pytest.mark.slow
def test_importing_is_light_and_sets_no_flag():
    code = (
        "import sys, jax, bayesbandit; assert not jax.config.jax_enable_x64; "
        "print(sorted({'arviz', 'cvxpy', 'matplotlib', 'networkx', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.slow
def test_analyze_regresses_counts_on_users_from_several_files(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"offer": rng.choice(["a", "b"], 4000), "age": rng.uniform(20, 60, 4000)})
    log["city"] = rng.choice([*"pqrstuvwxyz"], 4000)
    rates = np.exp(1 + 0.02 * (log.age - 40) * np.where(log.offer == "a", 1, -1))
    log["units"] = rng.poisson(rates)
    log[:2000].to_csv(first := tmp_path / "1.csv", index=False)
    log[2000:].rename(columns=str.upper).to_csv(second := tmp_path / "2.csv", sep=";", decimal=",")
    flags = "--action offer --y units --family poisson --json --formula age+city".split()
    result = CliRunner().invoke(app, ["analyze", str(first), str(second), *flags])
    found = json.loads(result.stdout)
    slopes = {x["parameter"]: x["mean"] for x in found["parameters"]}
    gap = (slopes["weights[a, age]"] - slopes["weights[b, age]"]) / log.age.std()
    assert (
        found["outcomes"] == 4000 and abs(gap - 0.04) < 4 * 2 / (rates.sum() * log.age.var()) ** 0.5
    )
    assert all(abs(arm["probability_best"] - 0.5) < 0.1 for arm in found["arms"])


def test_help_and_plain_store_commands_do_not_import_jax():
    code = "import sys, bayesbandit.cli; assert not {'jax', 'pandas'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("url", ["postgresql://ann:s3cret@127.0.0.1/x", "host=x password=s3cret"])
@pytest.mark.parametrize("before", ["store status shop.db", "store"])
def test_a_usage_error_shows_no_password(command, before, url):
    status, out, errors = command(*before.split(), url)
    assert status == 2 and "***" in errors and "s3cret" not in out + errors


def test_analyze_writes_a_report(command, tmp_path):
    log = "action,y,trials\nred,12,100\nblue,30,100\n"
    flags = "--trials trials --report page.html".split()
    assert command("analyze", "log.csv", *flags, log_csv=log)[0] == 0
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "blue</bdi></b> is very probably the best arm" in page and f"{31 / 102:.3f}" in page
    assert "Pending" not in page
