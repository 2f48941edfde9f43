"""Decides who may call the server."""

import asyncio
import ipaddress
import secrets
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS_TO_DRAIN = 5
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Admits callers with the token; or, where there is no token, all but other sites' pages.

    The page itself holds nothing of the user's, and it is where a person enters the token.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        body_is_read = False

        async def receive_and_note() -> Message:
            nonlocal body_is_read
            message = await receive()
            body_is_read = not message.get("more_body")
            return message

        async def send_and_hold_open(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send({**message, "more_body": True})

        await (self._refusal(scope) or self._app)(scope, receive_and_note, send_and_hold_open)
        # The reply has been sent. If the connection closed now, a client that is still sending
        # would see a reset, and never read why it was refused.
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_DRAIN):
                while not body_is_read:
                    await receive_and_note()
        await send({"type": "http.response.body"})

    def _refusal(self, scope: Scope) -> Response | None:
        headers, is_page = Headers(scope=scope), scope["path"] == "/"
        if self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(given.encode(), self._token.encode())
            if is_page or (is_right and scheme.lower() == "bearer"):
                return None
            detail = 'The token is missing or wrong. Send it as "Authorization: Bearer TOKEN".'
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        # A site can point its own name at this machine, and its page then counts as our origin.
        if not _is_loopback(host := headers.get("host", "")):
            detail = "Without a token, the Host must be localhost or a loopback address."
            return JSONResponse({"detail": detail}, 403)
        is_foreign = headers.get("origin", f"http://{host}") != f"http://{host}"
        is_foreign |= headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if is_foreign and not is_page:
            return JSONResponse({"detail": "Another site's page may not call this server."}, 403)
        return None


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
