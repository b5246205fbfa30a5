"""What a request must pass before it is parsed: the token, and a limit on its size."""

import base64
import hmac
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES = 2**20


class Guard:
    """ASGI middleware. For a browser, GET also takes the token as a password."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, reads = Headers(scope=scope), scope["method"] == "GET"
        public = scope["path"].removeprefix(scope.get("root_path", "")) == "/health"
        if not (public or self._admits(headers.get("authorization", ""), reads)):
            cause = "Send the service's token in the header Authorization: Bearer TOKEN."
            challenge = 'Basic realm="Give the token as the password"' if reads else "Bearer"
            refusal = JSONResponse({"detail": cause}, 401, {"WWW-Authenticate": challenge})
            return await refusal(scope, receive, send)
        body, message = bytearray(), {"type": "http.request", "more_body": True}
        size = int(stated) if (stated := headers.get("content-length", "")).isdecimal() else 0
        while message.get("more_body") and max(size, len(body)) <= MOST_BYTES:
            message = await receive()  # type: ignore[assignment]
            body += message.get("body", b"")  # type: ignore[arg-type]
        if max(size, len(body)) > MOST_BYTES:
            cause = f"The body must be at most {MOST_BYTES:,} bytes."
            return await JSONResponse({"detail": cause}, 413)(scope, receive, send)
        if message["type"] != "http.request":  # The client has gone.
            return None
        unread = [{"type": "http.request", "body": bytes(body)}]

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        # Every body is JSON, whatever it is called: `curl -d` calls it a form.
        others = [pair for pair in scope["headers"] if pair[0] != b"content-type"]
        scope = {**scope, "headers": [*others, (b"content-type", b"application/json")]}
        return await self._app(scope, again, send)

    def _admits(self, authorization: str, reads: bool) -> bool:
        scheme, _, given = authorization.partition(" ")
        secret = given.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
        if scheme.lower() == "basic" and reads:  # A browser would send this with a forged POST too.
            with suppress(ValueError):
                secret = base64.b64decode(given).partition(b":")[2]
        return hmac.compare_digest(secret, self._token)
