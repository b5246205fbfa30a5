"""The HTTP service: in this process, and as the command."""

import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack

import httpx
import jax
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from live.experiments import Clock, clicks, visits
from store.server import PASSWORD

import bayesbandit as bb
from bayesbandit.service import create_app

TOKEN = {"Authorization": "Bearer sesame"}


def client_of(agent, **settings):
    return TestClient(create_app(agent, token="sesame", **settings), headers=TOKEN)


@pytest.fixture(scope="module")
def shop():
    agent = bb.Agent(visits(), bb.Thompson(), seed=0)
    agent.observe(agent.select({"site": 0, "hours": 1}).id, 2)
    agent.select({"site": 0, "hours": 1})
    return agent, client_of(agent)


def test_a_round_trip_compiles_nothing(tmp_path):
    agent = bb.Agent(clicks(("a", ("b", 2), "c"), 2.0), bb.Thompson(), store=tmp_path / "s.db")
    client, traced = client_of(agent), []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: traced.append(name))
    made = client.post("/select", json={"available": [["b", 2]], "unit": 7}).json()
    assert made == {"id": 0, "action": ["b", 2], "propensity": 1}
    requests = [{"unit": "7"}] + [{"available": ["a"]}] * 400
    many = client.post("/select_many", json={"requests": requests}).json()["decisions"]
    assert many[0] == made and [x["id"] for x in many] == [*range(401)]
    assert client.post("/select").json()["id"] == 401
    client.post("/observe", content='{"id": 0, "y": true}').raise_for_status()
    for ids in (range(1, 3), range(3, 30), range(30, 401)):
        outcomes = [{"id": id, "y": int(id <= 100)} for id in ids]
        client.post("/observe_many", json={"outcomes": outcomes}).raise_for_status()
    client.post("/observe", json={"id": 0, "y": 0, "amend": True}).raise_for_status()
    status = client.get("/status").json()
    assert not [name for name in traced if "backend_compile" in name]
    assert [status[x] for x in ("decisions", "outcomes", "pending")] == [402, 401, 1]
    assert [x["mean"] for x in status["arms"]] == pytest.approx([102 / 403, 2 / 4, 2 / 3])


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("select", '{"contxt": 1}', 422, "contxt"),
        ("select", "{}", 422, "has contexts"),
        ("select", '{"context": {"site": 0}}', 422, "hours"),
        ("select", '{"context": {"site": 5, "hours": 1}}', 422, "out of range"),
        ("select", '{"context": {"site": 0, "hours": NaN}}', 422, "hours"),
        ("select", '{"context": {"site": 0, "hours": 1}, "available": [{}]}', 422, "not one of"),
        ("select", '{"unit": "\\ud800"}', 422, "unit must be"),
        ("select", "{", 422, "JSON"),
        ("select", "[" * 100_000, 400, "body"),
        ("select", " " * 2**20 + "{}", 413, "1,048,576 bytes"),
        ("select", iter([b" " * 2**20, b"{}"]), 413, "1,048,576 bytes"),
        ("observe", '{"id": 99, "y": 1}', 404, "id 99"),
        ("observe", '{"id": 1' + "0" * 30 + ', "y": 1}', 404, "No decision"),
        ("observe", '{"id": true, "y": 1}', 422, "id"),
        ("observe", '{"id": 0, "y": 1}', 409, "already settled"),
        ("observe", '{"id": 1, "y": -1}', 422, "-1"),
        ("observe", '{"id": 1}', 422, "y: Field required"),
        ("observe_many", '{"outcomes": [{"id": 1, "y": 1}, {"id": 9, "y": 1}]}', 404, "id 9"),
        (
            "select_many",
            '{"requests": [{"context": {"site": 0, "hours": 1}}, {}]}',
            422,
            "Request 1",
        ),
        ("select_many", '{"requests": [' + "{}," * 1000 + "{}]}", 422, "at most 1000"),
    ],
    ids=lambda x: str(x)[:20] if isinstance(x, str | int) else "chunks",
)
def test_a_bad_request_is_named_and_changes_nothing(shop, path, body, status, cause):
    agent, client = shop
    reply = client.post(f"/{path}", content=body)
    assert reply.status_code == status and cause in reply.json()["detail"]
    assert [*agent.decisions().status] == ["observed", "pending"]


def test_a_mounted_app_needs_its_token_everywhere_but_health(shop):
    (site := FastAPI()).mount("/bandit", shop[1].app)
    client = TestClient(site)
    assert client.get("/bandit/health").json() == {"status": "ready"}
    for headers in ({}, {"Authorization": "Bearer"}, {"Authorization": b"Basic \xff"}):
        for path in ("status", "report", "docs", "openapi.json", "status/health"):
            assert client.get(f"/bandit/{path}", headers=headers).status_code == 401
        assert client.post("/bandit/select", headers=headers).status_code == 401
    assert client.post("/bandit/select", auth=("", "sesame")).status_code == 401
    assert client.get("/bandit/docs", auth=("", "sesame")).status_code == 200
    assert "/observe_many" in client.get("/bandit/openapi.json", headers=TOKEN).json()["paths"]


def test_old_decisions_expire_on_a_timer():
    agent = bb.Agent(clicks(), bb.Thompson(), clock=(clock := Clock()))
    with client_of(agent, expire=(0, 1)) as client:
        client.post("/select")
        clock.time, end = 2, time.monotonic() + 60
        while agent.pending() and time.monotonic() < end:
            time.sleep(0.02)
    assert [*agent.decisions().status] == ["expired"]


@pytest.mark.slow
def test_items_come_as_objects():
    def model(item):
        numpyro.sample("y", dist.Normal(item[0] * numpyro.sample("w", dist.Normal(5, 0.1)), 1))

    problem = bb.Problem(model, bb.Candidates(pd.DataFrame({"size": [1.0, 2.5]})))
    client = client_of(agent := bb.Agent(problem, bb.Thompson()))
    requests = [{"available": [{"id": "x", "size": 3}, {"id": 7, "size": size}]} for size in (1, 9)]
    made = client.post("/select_many", json={"requests": requests}).json()["decisions"]
    assert [x["action"] for x in made] == ["x", 7]
    assert [*bb.offline.items(agent).loc[7, "size"]] == [1, 9]
    assert [x["pending"] for x in client.get("/status").json()["arms"]] == [1, 1]


@pytest.mark.slow
def test_two_services_share_a_database_and_outlast_its_loss(postgres):
    bb.Agent(clicks(), bb.Thompson(), store=(url := postgres.database()), name="shop").close()
    command = [sys.executable, "-m", "bayesbandit", "serve", url, "--name", "shop", "--port", "0"]
    with ExitStack() as stack:
        clients, processes = [], []
        for token in ("sesame", ""):
            options = {"env": os.environ | {"BAYESBANDIT_TOKEN": token}, "stdout": subprocess.PIPE}
            processes.append(stack.enter_context(subprocess.Popen(command, text=True, **options)))
            stack.callback(processes[-1].terminate)
        for process, token in zip(processes, ("sesame", None), strict=True):
            token = token or process.stdout.readline().split()[-1]
            address = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
            headers = {"Authorization": f"Bearer {token}"}
            clients.append(
                httpx.Client(base_url=address, headers=headers, timeout=120, trust_env=False)
            )
        first, second = clients
        made = first.post("/select", json={"unit": "x"}).json()
        assert second.post("/select", json={"unit": "x"}).json() == made
        postgres.stop()
        try:
            replies = [second.post("/observe", json={"id": 0, "y": 1}), first.get("/health")]
        finally:
            postgres.start()
        assert [x.status_code for x in replies] == [503, 503]
        second.post("/observe", json={"id": 0, "y": 1}).raise_for_status()
        assert first.get("/status").json()["outcomes"] == 1
        report = first.get("/report", params={"control": "b"}).raise_for_status()
        assert "Experiment report" in report.text
        assert all(PASSWORD not in x.text for x in (*replies, report))
