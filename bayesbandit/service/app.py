"""The service's routes."""

import logging
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer

from bayesbandit.analysis.report import render
from bayesbandit.core import errors
from bayesbandit.core.plain import plain
from bayesbandit.live import inspection
from bayesbandit.live.agent import Agent
from bayesbandit.live.status import status_of
from bayesbandit.service import messages
from bayesbandit.service.guard import Guard
from bayesbandit.store.tally import Tally

_STATUSES = {
    errors.UnknownId: 404,
    errors.AlreadySettled: 409,
    errors.DataError: 422,
    errors.ModelError: 422,
    errors.SolverError: 500,
    errors.StoreError: 503,
}
_POLICY = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
}


def create_app(
    agent: Agent, *, token: str, expire: tuple[Any, float | timedelta] | None = None
) -> FastAPI:
    """A FastAPI app for an agent, to run with uvicorn or to mount in your own.

    It returns once the agent has compiled, so that the first request is as quick as the rest.

    Parameters
    ----------
    token
        The secret that every request but `/health` must carry, as a bearer token.
    expire
        A default outcome and an age, for `agent.expire`, which is then called on a timer.
    """
    if not (isinstance(token, str) and token and token == token.strip()):
        raise errors.ModelError(
            "The token must be text that is not empty, with no space around it."
        )
    tally, counting, reporting, ended = (
        Tally(),
        threading.Lock(),
        threading.Lock(),
        threading.Event(),
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        ended.set()

    app = FastAPI(title="bayesbandit", version=version("bayesbandit"), lifespan=lifespan)
    app.add_middleware(Guard, token=token)
    app.add_exception_handler(RequestValidationError, _malformed)
    for error, code in _STATUSES.items():
        app.add_exception_handler(error, _answering(code))
    guarded: Any = {"dependencies": [Depends(HTTPBearer(auto_error=False))]}  # For the API's page.

    def decided(requests: list[messages.Select]) -> list[Any]:
        made = inspection.select_each(agent, [x.arguments(agent.problem) for x in requests])
        return plain([{"id": x.id, "action": x.action, "propensity": x.propensity} for x in made])

    @app.post("/select", response_model=messages.Decision, **guarded)
    def select(request: messages.Select | None = None) -> Any:
        """Make a decision."""
        return JSONResponse(decided([request or messages.Select.model_construct()])[0])

    @app.post("/select_many", response_model=messages.Decisions, **guarded)
    def select_many(batch: messages.SelectMany) -> Any:
        """Make a decision for each request, in one write."""
        return JSONResponse({"decisions": decided(batch.requests)})

    @app.post("/observe", **guarded)
    def observe(outcome: messages.Observe) -> JSONResponse:
        """Settle a decision. It is safe to repeat."""
        agent.observe(outcome.id, outcome.y, context=outcome.context, amend=outcome.amend)
        return JSONResponse({"id": outcome.id})

    @app.post("/observe_many", **guarded)
    def observe_many(batch: messages.ObserveMany) -> JSONResponse:
        """Settle many decisions, in one write."""
        ids, y, contexts = ([getattr(x, k) for x in batch.outcomes] for k in ("id", "y", "context"))
        inspection.observe_each(agent, ids, y, contexts, batch.amend)
        return JSONResponse({"ids": ids})

    @app.get("/status", **guarded)
    def status() -> JSONResponse:
        """The counts of each arm and, in a problem with no contexts, its posterior."""
        with counting:
            for record in inspection.log_of(agent).records(tally.seq):
                tally.add(record)
            return JSONResponse(plain(status_of(tally, inspection.reader(agent))))

    @app.get("/report", response_class=HTMLResponse, **guarded)
    def report(control: str | None = None) -> HTMLResponse:
        """A page on how the experiment stands."""
        with reporting:
            return HTMLResponse(render(agent, control).encode(errors="replace"), headers=_POLICY)

    @app.get("/health")
    def health() -> JSONResponse:
        """200 if the service can decide, and 503 if its store cannot be reached."""
        try:
            inspection.log_of(agent).store.length()
        except errors.StoreError:
            return JSONResponse({"status": "unavailable"}, 503)
        return JSONResponse({"status": "ready"})

    inspection.rehearse(agent, messages.MOST_IN_BATCH)
    status()
    if expire is not None:
        _keep_expiring(agent, *expire, ended)
    return app


def _keep_expiring(agent: Agent, y: Any, age: float | timedelta, ended: threading.Event) -> None:
    """A mounted app is told of no start, so the timer starts here."""
    agent.expire(y, older_than=age)
    seconds = age.total_seconds() if isinstance(age, timedelta) else age

    def repeat() -> None:
        logger, failing = logging.getLogger("bayesbandit"), False
        while not ended.wait(min(max(seconds / 10, 0.1), 60)):
            try:
                agent.expire(y, older_than=age)
                if failing:
                    logger.warning("Old decisions are being expired again.")
                failing = False
            except errors.DataError as error:
                if not failing:
                    logger.warning("Old decisions still wait: %s", error)
                failing = True

    threading.Thread(target=repeat, name="expiry", daemon=True).start()


def _answering(status: int) -> Callable[..., Any]:
    async def answer(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": _printable(str(error))}, status)

    return answer


async def _malformed(_: Request, error: Any) -> JSONResponse:
    faults = [_fault(**x) for x in error.errors()[:5]]
    return JSONResponse({"detail": _printable("; ".join(faults))}, 422)


def _fault(type: str, loc: tuple[Any, ...], msg: str, **_: Any) -> str:
    if type == "json_invalid":
        return f"The body is not JSON, from character {loc[-1]}."
    return f"{'.'.join(str(x) for x in loc if '[' not in str(x))}: {msg}"


def _printable(text: str) -> str:
    return text[:1000].encode(errors="replace").decode()
