"""Who may call the server, and which files it shows. Each test asks only its own server."""

import shutil
import socket
from unittest import mock

import pytest

from densecap_d2 import DenseCapError
from densecap_d2.cli.flags import build_parser
from densecap_d2.server.listener import listen

from .conftest import TOKEN

ROUTES = ["GET /health", "GET /search?q=red", "GET /openapi.json", "POST /refresh", "POST /preview"]


def statuses(server, image, headers):
    replies = [server.request(*x.split(), content=image, headers=headers) for x in ROUTES]
    assert not any("access-control" in name for reply in replies for name in reply.headers)
    return {reply.status_code for reply in replies}


def test_any_address_but_the_loopback_one_needs_a_token(monkeypatch):
    monkeypatch.setattr(socket, "create_server", opened := mock.Mock())
    assert build_parser().parse_args(["serve"]).host == "127.0.0.1"
    for token, cause in (("", "needs a token"), ("short", "at least 16")):
        with pytest.raises(DenseCapError, match=cause):
            listen("0.0.0.0", 0, token)
    opened.assert_not_called()
    listen("0.0.0.0", 0, TOKEN)
    opened.assert_called_once()


def test_a_port_in_use_is_named():
    with listen("127.0.0.1", 0, "") as first:
        port = first.getsockname()[1]
        with pytest.raises(DenseCapError, match=f"Port {port} .* in use"):
            listen("127.0.0.1", port, "")


def test_without_a_token_only_this_machines_names_and_our_own_page_are_admitted(
    serve, photos, image
):
    server = serve(photos)
    for host in ("localhost", "localhost:1234", "[::1]:1234"):  # A tunnel may change the port.
        assert statuses(server, image, {"Host": host, "Origin": f"http://{host}"}) == {200}
    for headers in (
        {"Host": "site.example"},
        {"Host": "localhost.site.example"},
        {"Host": "["},
        {"Origin": "http://site.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert statuses(server, image, headers) == {403}
    assert server.get("/", headers={"Host": "site.example"}).status_code == 403


def test_with_a_token_every_route_but_the_page_needs_it(serve, photos, image):
    server = serve(photos, TOKEN)
    for wrong in ("", "Bearer", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", b"Bearer \xe9"):
        assert statuses(server, image, {"Authorization": wrong}) == {401}
    right = {"Authorization": f"Bearer {TOKEN}", "Host": "photos.example"}
    assert statuses(server, image, right) == {200}
    assert TOKEN not in server.get("/").raise_for_status().text


def test_only_the_photographs_inside_the_album_are_shown(serve, photos, scenes_folder, tmp_path):
    private = shutil.copy(scenes_folder / "9.png", tmp_path / "private.png")
    (photos / "out.png").symlink_to(private)
    (photos / "folder").symlink_to(scenes_folder)
    (photos / "in.png").symlink_to(photos / "1.png")
    server = serve(photos).wait_for_index()
    ids = {hit["file_name"]: hit["id"] for hit in server.get("search?q=red&top_k=1000").json()}
    assert set(ids) == {str(photos / f"{name}.png") for name in (0, 1, 2, 3, "in")}
    first = ids[str(photos / "0.png")]
    assert server.get("preview", params={"id": first}).status_code == 200
    (photos / "0.png").unlink()
    (photos / "0.png").symlink_to(private)
    for name in (first, str(private), "../private.png", str(photos / "1.png")):
        for route in ("preview", "similar"):
            assert server.get(route, params={"id": name}).status_code == 404


def test_a_body_that_names_a_file_or_a_url_is_not_followed(serve, photos):
    server = serve()
    with socket.create_server(("127.0.0.1", 0)) as own:
        url = f"http://127.0.0.1:{own.getsockname()[1]}/0.png"
        for body in (url, str(photos / "0.png")):
            assert "not an image" in server.post("describe", content=body).json()["detail"]
        own.setblocking(False)
        with pytest.raises(BlockingIOError):
            own.accept()
