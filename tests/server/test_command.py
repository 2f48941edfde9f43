"""`densecap serve` as a process."""

import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from ..helpers import ROOT
from .conftest import MODEL, Client, wait_until

PAGE = (ROOT / "docs" / "serving.md").read_text(encoding="utf-8")


@pytest.fixture
def running(photos, tmp_path):
    """The process of the manual's command, with a tiny model on a free port, and its client."""
    words = shlex.split(re.findall("^densecap (serve .*)", PAGE, re.MULTILINE)[0], comments=True)
    command = [sys.executable, "-m", "densecap_d2", *words, "--model", MODEL, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            assert url.startswith("http://127.0.0.1:")
            with Client(url) as client:
                yield process, client
        finally:
            process.kill()


def test_the_manuals_examples_run_and_memory_stays_flat(running, image, tmp_path, monkeypatch):
    process, client = running
    client.wait_for_index()
    monkeypatch.chdir(tmp_path)
    Path("photo.jpg").write_bytes(image)
    (program,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(program.replace("http://127.0.0.1:8000/", str(client.base_url)), {})

    large = image + bytes(2**18)  # If one route kept its bodies, that would be 50 MiB.
    requests = [("POST", route, large, 200) for route in ("describe", "similar", "preview")]
    requests += [("POST", "describe", large[::-1], 400), ("GET", "search?q=red", None, 200)]

    def mib_after(count):
        for method, route, body, status in requests * (count // len(requests)):
            assert client.request(method, route, content=body).status_code == status
        return psutil.Process(process.pid).memory_info().rss / 2**20

    before = mib_after(50)
    assert mib_after(1000) < before + 15


def test_sigterm_answers_what_has_begun_and_exits_with_0(running, image):
    process, client = running
    client.wait_for_index()

    def body():
        yield image[:100]
        wait_until(lambda: client.health()["queued"])
        process.send_signal(signal.SIGTERM)
        sockets = psutil.Process(process.pid).net_connections
        wait_until(lambda: all(each.status != psutil.CONN_LISTEN for each in sockets()))
        yield image[100:]

    assert client.post("describe", content=body()).raise_for_status().json()["regions"]
    assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 0
