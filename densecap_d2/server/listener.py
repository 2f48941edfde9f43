"""Opens the server's socket, and runs an app on it."""

import ipaddress
import re
import socket

import uvicorn
from starlette.types import ASGIApp

from ..errors import InputError

TOKEN_VARIABLE = "DENSECAP_TOKEN"
_SECONDS_TO_FINISH = 20


def listen(host: str, port: int, token: str) -> socket.socket:
    """Return a listening socket. Any address but the loopback one needs a token."""
    cure = f"Set {TOKEN_VARIABLE} to a secret, such as the output of `openssl rand -hex 16`."
    if token and not re.fullmatch(r"[!-~]{16,}", token):
        raise InputError(f"A token has at least 16 ASCII characters, and no space. {cure}")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (token or ipaddress.ip_address(address[0]).is_loopback):
            raise InputError(f"Other machines can reach {host}, so it needs a token. {cure}")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Port {port} of {host} cannot be opened: {error}") from None
    # Otherwise a reply's body waits 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    """Return the address of the page."""
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def build_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server that, on SIGTERM, takes no more requests and answers those that it has."""
    config = uvicorn.Config(
        app,
        lifespan="on",
        ws="none",
        log_level="warning",  # An access log would hold people's queries.
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)
