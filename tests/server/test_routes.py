"""What the routes answer, alone and under load."""

import io
import json
import os
import shutil
import threading

import httpx
import pytest
from PIL import ExifTags, Image

from densecap_d2 import CaptionPredictor, RegionIndex
from densecap_d2.data.media import images
from densecap_d2.engine.retrieval.region_encoder import RegionEncoder
from densecap_d2.errors import OutputError
from densecap_d2.server import worker

from .conftest import wait_until

BOXES = [[8, 8, 30, 20.5], [0, 20, 40, 40]]
POSTSCRIPT = b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n%%EndComments\nshowpage\n%%EOF\n"


def without_ids(reply):
    return [{key: hit[key] for key in hit.keys() - {"id"}} for hit in reply.json()]


def test_describe_gives_what_the_predictor_gives(serve, named_run, image):
    server = serve(predictor=(predictor := CaptionPredictor(named_run)))
    assert server.health() == {"status": "ok", "queued": 0, "album": None}
    answers = []
    for options in (
        {},
        {"boxes": BOXES},
        {"boxes": BOXES, "names": ["square", None]},
        {"boxes": []},
    ):
        params = {name: json.dumps(value) for name, value in options.items()}
        answers.append(server.post("describe", content=image, params=params).json())
        assert answers[-1] == predictor.describe(image, **options)
    assert answers[0]["regions"]
    assert answers[2]["regions"][0]["name"] == "square"
    assert "no album" in server.get("search?q=red").json()["detail"]


@pytest.mark.parametrize("by_vector", [False, True])
def test_searches_give_what_the_index_gives(by_vector, serve, predictor, named_run, photos, image):
    predictor = CaptionPredictor(named_run) if by_vector else predictor
    server = serve(photos, predictor=predictor).wait_for_index()
    index = RegionIndex(photos, predictor)
    found = server.get("search", params={"q": "red", "top_k": 5})
    assert without_ids(found) == index.search("red", 5) != []
    hit = found.json()[2]
    above = server.get("search", params={"q": "red", "threshold": hit["score"]})
    assert above.json() == found.json()[:3]
    alike = server.get("similar", params={"id": hit["id"], "box": json.dumps(hit["bbox"])})
    assert without_ids(alike) == index.similar(hit["file_name"], hit["bbox"])
    assert without_ids(server.post("similar", content=image)) == index.similar(image)


def test_the_openapi_description_has_every_route_and_every_field(serve, photos, image):
    server = serve(photos).wait_for_index()
    api = server.get("openapi.json").json()
    routes = {"/health", "/describe", "/search", "/similar", "/preview", "/refresh"}
    assert set(api["paths"]) == routes
    assert all(route["description"] for path in api["paths"].values() for route in path.values())
    describe = api["paths"]["/describe"]["post"]
    assert {parameter["name"] for parameter in describe["parameters"]} == {"boxes", "names"}
    assert "image/*" in describe["requestBody"]["content"]
    description = server.post("describe", content=image).json()
    for name, answer in (
        ("Description", description),
        ("NamedRegion", description["regions"][0] | {"name": "This model has none."}),
        ("Hit", server.get("search?q=red").json()[0]),
    ):
        assert api["components"]["schemas"][name]["properties"].keys() == answer.keys()


def test_eight_clients_at_once_get_the_answers_of_one_alone(serve, photos, scenes_folder, clients):
    server = serve(photos).wait_for_index()

    def ask(number):
        body = (scenes_folder / f"{number}.png").read_bytes()
        replies = (
            server.post("describe", content=body),
            server.post("describe", content=body, params={"boxes": f"[[{number}, 5, 30, 30]]"}),
            server.post("similar", content=body),
            server.get("search", params={"q": ["red", "blue"][number % 2], "top_k": number + 1}),
        )
        return [reply.raise_for_status().text for reply in replies]

    alone = list(map(ask, range(8)))
    assert len({answers[0] for answers in alone}) == 8
    assert list(clients.map(ask, range(8))) == alone


@pytest.mark.filterwarnings("ignore:Image size")
def test_a_bad_request_is_told_why_and_the_server_lives_on(serve, photos, image, monkeypatch):
    monkeypatch.setattr(worker, "MAX_BODY_MIB", 1)
    monkeypatch.setattr(images, "MAX_PIXELS", 500**2)
    Image.new("1", (501, 501)).save(wide := io.BytesIO(), "PNG")
    server = serve(photos).wait_for_index()
    before = server.post("describe", content=image).json()
    for route, body, status, cause in (
        ("describe", b"", 400, "empty"),
        ("describe", b"words", 400, "not an image"),
        ("describe", image[: len(image) // 2], 400, "cannot be read"),
        ("describe", POSTSCRIPT, 400, "PostScript is a program"),
        ("describe", bytes(30 * 2**20), 413, "larger than 1 MiB"),
        ("describe", iter([bytes(2**20)] * 30), 413, "larger than 1 MiB"),  # It states no length.
        ("describe", wide.getvalue(), 413, "250,000 pixels"),
        ("describe?boxes=[[1,2,3]]", image, 400, "boxes must be"),
        ("describe?boxes=[[1,2,-3,4]]", image, 400, "greater than 0"),
        ("describe?boxes=[[1,2,3,NaN]]", image, 400, "boxes must be"),
        (f"describe?boxes={[[1, 2, 3, 4]] * 301}", image, 400, "up to 300"),
        ('describe?boxes=[[1,2,3,4]]&names=["ring","ring"]', image, 400, "each of the 1 boxes"),
        ('describe?names=["ring"]', image, 400, "need boxes"),
        ('describe?boxes=[[1,2,3,4]]&names=["ring"]', image, 400, "takes no names"),
        ("describe?box=[1,2,3,4]", image, 400, "box: Extra"),
        ("similar?box=[5000,0,9,9]", image, 400, "covers no pixel"),
        ("preview", b"words", 400, "not an image"),
        ("search", None, 400, "q: Field required"),
        ("search?q=", None, 400, "no word"),
        ("search?q=red&top_k=0", None, 400, "top_k"),
    ):
        reply = server.request("GET" if body is None else "POST", route, content=body)
        assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text
    assert server.post("describe", files={"file": image}).status_code == 415
    assert server.post("describe", content=image).json() == before


def test_a_body_that_stalls_gives_up_its_place(serve, monkeypatch):
    monkeypatch.setattr(worker, "SECONDS_FOR_A_BODY", 1)
    server = serve()

    def stalling():
        yield b"a start"
        wait_until(lambda: server.health()["queued"])
        wait_until(lambda: not server.health()["queued"])

    assert server.post("describe", content=stalling()).status_code == 408


def test_a_full_queue_refuses_without_waiting_and_searches_go_on(
    serve, photos, image, hold, clients
):
    server, gate = serve(photos).wait_for_index(), hold(CaptionPredictor, "describe")
    waiting = [clients.submit(server.post, "describe", content=image) for _ in range(16)]
    wait_until(lambda: server.health()["queued"] == 16)
    refused = server.post("describe", content=image)
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert "queue is full" in refused.json()["detail"]
    assert server.get("search?q=red").raise_for_status().json()
    gate.release(16)
    assert {reply.result().status_code for reply in waiting} == {200}


def test_the_model_does_not_run_for_a_client_that_has_left(serve, image, hold, clients):
    server, gate = serve(), hold(CaptionPredictor, "describe")
    first = clients.submit(server.post, "describe", content=image)
    wait_until(lambda: server.health()["queued"])
    with pytest.raises(httpx.ReadTimeout):
        server.post("describe", content=image, timeout=httpx.Timeout(60, read=0.5))
    wait_until(lambda: server.health()["queued"] == 2)
    gate.release()  # A second call would wait for a minute.
    assert first.result().status_code == 200
    wait_until(lambda: not server.health()["queued"], seconds=20)


def test_an_album_is_searched_and_requests_are_answered_while_it_is_indexed(
    serve, photos, image, hold, clients
):
    gate = hold(RegionEncoder, "regions")
    server = serve(photos)
    assert server.get("search?q=red").json() == []
    described = clients.submit(server.post, "describe", content=image)
    wait_until(lambda: server.health()["queued"])
    gate.release()
    assert described.result().status_code == 200
    found = server.get("search?q=red")
    assert found.headers["X-Photographs-Left"] == "3"
    assert {hit["file_name"] for hit in found.json()} == {str(photos / "0.png")}


def test_stopping_in_the_middle_of_indexing_stores_what_is_done(serve, named_run, photos, hold):
    predictor, gate = CaptionPredictor(named_run), hold(RegionEncoder, "regions")
    server = serve(photos, predictor=predictor)
    gate.release(2)
    wait_until(lambda: server.health()["album"]["left"] == 2)
    threading.Timer(1, gate.release, [2]).start()  # The third photograph ends during the stop.
    server.stop()
    index = RegionIndex(photos, predictor, refresh=False)
    assert len(list(index.refresh_in_steps(map(str, photos.iterdir())))) <= 2


def test_a_refresh_follows_the_folder_and_survives_a_failure(serve, photos, monkeypatch):
    def fail(*_):
        raise OutputError("The disk is full.")

    server = serve(photos).wait_for_index()
    (photos / "0.png").rename(odd := photos / os.fsdecode(b"caf\xe9.png"))
    shutil.copy(__file__, photos / "zero.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(RegionEncoder, "regions", fail)
        server.post("refresh").raise_for_status()
        wait_until(lambda: server.health()["album"]["error"] == "The disk is full.")
    server.post("refresh")
    album = server.wait_for_index().health()["album"]
    assert album == {"photographs": 5, "left": 0, "unreadable": 1, "error": None}
    found = {hit["file_name"] for hit in server.get("search?q=red&top_k=1000").json()}
    assert found == {str(odd), *(str(photos / f"{number}.png") for number in (1, 2, 3))}


def test_a_preview_is_small_and_upright_and_has_no_metadata(serve):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "private"})
    Image.new("RGB", (2048, 1000)).save(turned := io.BytesIO(), "JPEG", exif=exif)
    reply = serve().post("preview", content=turned.getvalue())
    assert reply.headers["X-Image-Size"] == "1000x2048"
    assert Image.open(io.BytesIO(reply.content)).size == (500, 1024)
    assert b"private" not in reply.content
