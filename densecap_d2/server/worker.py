"""Runs slow work in turn, behind a queue of a stated length."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

Result = TypeVar("Result")

QUEUE_LENGTH = 16
MAX_BODY_MIB = 64
SECONDS_FOR_A_BODY = 60


class Worker:
    """Has one thread, so an answer never depends on what else is being asked.

    A request holds its place in the queue while its body arrives, which bounds the memory too.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._turn = asyncio.Lock()
        self.queued = 0

    async def run(self, job: Callable[[], Result]) -> Result:
        """Run a job of the server's own, which is never refused."""
        async with self._turn:
            return await asyncio.wrap_future(self._thread.submit(job))

    async def answer(self, request: Request, job: Callable[[], Result]) -> Result:
        """Run a request's job, or refuse it if the queue is full."""
        with self._place():
            return await self._run_if_wanted(request, job)

    async def answer_upload(self, request: Request, job: Callable[[bytes], Result]) -> Result:
        """Run a job on a request's body, or refuse it if the queue is full."""
        with self._place():
            body = await _read_body(request)
            return await self._run_if_wanted(request, lambda: job(body))

    async def _run_if_wanted(self, request: Request, job: Callable[[], Result]) -> Result:
        """Clients that give up and try again would otherwise keep the queue full of dead work."""
        async with self._turn:
            if await request.is_disconnected():
                raise HTTPException(408, "The client has left.")
            return await asyncio.wrap_future(self._thread.submit(job))

    @contextmanager
    def _place(self) -> Iterator[None]:
        if self.queued >= QUEUE_LENGTH:
            detail = f"The queue is full, with {QUEUE_LENGTH} requests. Try again shortly."
            raise HTTPException(503, detail, {"Retry-After": "1"})
        self.queued += 1
        try:
            yield
        finally:
            self.queued -= 1


async def _read_body(request: Request) -> bytes:
    if request.headers.get("content-type", "").startswith(("multipart/", "application/json")):
        raise HTTPException(415, "Send the image's bytes as the body, in no form and no JSON.")
    _require_small(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(SECONDS_FOR_A_BODY):
            async for chunk in request.stream():
                body += chunk
                _require_small(len(body))
    except (ClientDisconnect, TimeoutError):
        raise HTTPException(408, f"The body did not arrive in {SECONDS_FOR_A_BODY} s.") from None
    if not body:
        raise HTTPException(400, "The body is empty. Send the image's bytes as the body.")
    return bytes(body)


def _require_small(size: int) -> None:
    if size > MAX_BODY_MIB * 2**20:
        raise HTTPException(413, f"The body is larger than {MAX_BODY_MIB} MiB, the limit.")
