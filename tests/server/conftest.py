"""Real servers on free loopback ports, with a tiny model."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from densecap_d2 import CaptionPredictor, RegionIndex
from densecap_d2.server.album import Album
from densecap_d2.server.app import build_app
from densecap_d2.server.listener import build_server, listen, url_of

from ..helpers import ROOT

MODEL = ROOT / "tests" / "fixtures" / "format1" / "regions_export"
TOKEN = "0123456789abcdef"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Client(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=60, trust_env=False)

    def health(self):
        return self.get("health").json()

    def wait_for_index(self):
        wait_until(lambda: not self.health()["album"]["left"])
        return self


class Server(Client):
    """Runs the server in a thread, and is its client."""

    def __init__(self, predictor, photos, token, port):
        album = photos and Album([str(photos)], RegionIndex(photos, predictor, refresh=False))
        listener = listen("127.0.0.1", port, token)
        super().__init__(url_of(listener))
        self._server = build_server(build_app(predictor, album, token))
        self._thread = threading.Thread(target=self._server.run, args=([listener],))
        self._thread.start()

    def stop(self):
        self.close()
        self._server.should_exit = True
        self._thread.join()


@pytest.fixture(scope="session")
def predictor():
    return CaptionPredictor(MODEL)


@pytest.fixture
def serve(predictor):
    servers = []

    def serve(photos=None, token="", port=0, predictor=predictor):
        servers.append(Server(predictor, photos, token, port))
        return servers[-1]

    yield serve
    for server in servers:
        server.stop()


@pytest.fixture
def image(scenes_folder):
    return (scenes_folder / "9.png").read_bytes()


@pytest.fixture
def clients():
    with ThreadPoolExecutor(20) as pool:
        yield pool


@pytest.fixture
def hold(serve, monkeypatch):
    """Makes each call of a method wait for a permit. The test's end lets all of them go."""
    gates = []

    def hold(owner, name):
        method, gate = getattr(owner, name), threading.Semaphore(0)

        def held(*arguments, **options):
            assert gate.acquire(timeout=60)
            return method(*arguments, **options)

        monkeypatch.setattr(owner, name, held)
        gates.append(gate)
        return gate

    yield hold
    for gate in gates:
        gate.release(1000)
