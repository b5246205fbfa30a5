"""`bayesbandit serve`: a stored experiment over HTTP."""

from __future__ import annotations

import os
import secrets
import socket
from typing import Annotated

import typer

import bayesbandit as bb
from bayesbandit.cli import options
from bayesbandit.cli.experiments import Experiment, Place, write_note
from bayesbandit.cli.loading import load_problem
from bayesbandit.cli.simulate import parse_policy


def serve(
    store: options.Store,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 for any free port.", min=0, max=65535)] = 8000,
    problem: options.Problem = None,
    policy: options.Policy = None,
    name: options.Name = None,
    expire_after: Annotated[
        float | None, typer.Option(help="Settle the decisions that have waited so many seconds.")
    ] = None,
    expire_as: Annotated[
        str | None, typer.Option(help="The outcome that they get: a number or JSON. By default 0.")
    ] = None,
) -> None:
    """Serve decisions over HTTP, to those who have the token in BAYESBANDIT_TOKEN."""
    try:
        import uvicorn

        from bayesbandit.service import create_app
    except ImportError as error:
        raise bb.DataError(f"The service needs the extra `serve` ({error}).") from None
    if expire_after is None and expire_as is not None:
        raise bb.DataError("--expire-as needs --expire-after.")
    if expire_after is not None and not expire_after > 0:
        raise bb.DataError("--expire-after must be over 0, or no outcome could be reported.")
    default = options.parsed(expire_as or "0", "--expire-as")
    expire = None if expire_after is None else (default, expire_after)
    with socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP
    ) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))  # Before compiling, so that a port in use is told at once.
        with _agent(Place(store, name), problem, policy) as agent:
            given = os.environ.get("BAYESBANDIT_TOKEN", "").strip()
            app = create_app(
                agent, token=(token := given or secrets.token_urlsafe(24)), expire=expire
            )
            listener.listen()
            if not given:
                print(f"BAYESBANDIT_TOKEN is not set, so this run's token is {token}")
            address = f"[{host}]" if ":" in host else host
            print(f"Serving on http://{address}:{listener.getsockname()[1]}", flush=True)
            uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _agent(place: Place, problem: str | None, policy: str | None) -> bb.Agent:
    if problem is None or place.exists():
        return Experiment.read(place).open(problem, policy)
    agent = place.agent(load_problem(problem), parse_policy(policy or "Thompson"))
    write_note(agent, place, problem)
    return agent
