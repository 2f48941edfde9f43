"""Downloads, from a hub that runs in this process."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants

from densecap_d2 import DenseCapError
from densecap_d2.modeling import TimmTrunk
from densecap_d2.modeling.backbone import image_tower
from densecap_d2.modeling.backbone.hub_weights import create_timm_model
from densecap_d2.modeling.backbone.image_tower import find_image_weights, repository_of_copy
from densecap_d2.modeling.objects import ObjectExtractor
from densecap_d2.storage.hub import REVISIONS, find_hub_file, repository_of, revision_of

from ..helpers import ROOT

SIGLIP = "google/siglip2-base-patch16-224"
TOWER = {"vision_model.a": torch.arange(700.0), "vision_model.b": -torch.arange(9.0).view(3, 3)}
WHOLE = safetensors.torch.save(TOWER | {"text_model.a": torch.ones(9000), "z": torch.ones(900)})


class Hub(BaseHTTPRequestHandler):
    """Sends `server.content` as every model.safetensors, and notes what it is asked."""

    def do_HEAD(self):
        if "/resolve/" not in self.path:  # The hub's client also asks its API, and can do without.
            self.send_error(404)
            return b""
        self.server.paths.append(self.path)
        self.server.tokens.add(self.headers["Authorization"])
        body, status = self.server.content, 200
        if not self.path.endswith("/model.safetensors"):
            body, status = b"", 404
        elif self.server.has_ranges and self.headers["Range"]:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            body, status = body[first : last + 1], 206
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"content"')
        self.send_header("X-Repo-Commit", self.path.split("/")[4])
        self.end_headers()
        return body

    def do_GET(self):
        body = self.do_HEAD()
        self.server.sent += len(body)
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.content, server.has_ranges = WHOLE, True
    server.paths, server.tokens, server.sent = [], set(), 0
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_TOKEN", "made-up")
    tower = image_tower._cut_out_tower(lambda start, end: WHOLE[start:end], SIGLIP)
    monkeypatch.setitem(image_tower.CHECKSUMS, SIGLIP, hashlib.sha256(tower).hexdigest())
    monkeypatch.setattr(image_tower, "_CHUNK_BYTES", 1000)
    yield server
    server.shutdown()
    server.server_close()


def test_the_image_tower_alone_is_downloaded_once_and_again_if_it_is_damaged(hub):
    path = find_image_weights(SIGLIP)
    torch.testing.assert_close(safetensors.torch.load_file(path), TOWER)
    assert set(hub.paths) == {f"/{SIGLIP}/resolve/{REVISIONS[SIGLIP]}/model.safetensors"}
    assert hub.tokens == {"Bearer made-up"}
    once = hub.sent
    assert once < len(WHOLE) / 10
    assert (find_image_weights(SIGLIP), hub.sent) == (path, once)
    whole = path.read_bytes()
    path.write_bytes(whole[:-100] + bytes(100))
    assert find_image_weights(SIGLIP).read_bytes() == whole


def test_a_tower_with_another_checksum_is_refused_and_not_kept(hub, tmp_path):
    hub.content = WHOLE.replace(torch.tensor(699.0).numpy().tobytes(), bytes(4))
    with pytest.raises(DenseCapError, match="wrong checksum"):
        find_image_weights(SIGLIP)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_the_whole_file_is_used_if_the_hub_has_cached_it(hub):
    whole = find_hub_file(SIGLIP, "model.safetensors")
    hub.paths.clear()
    assert (find_image_weights(SIGLIP), hub.paths) == (whole, [])


@pytest.mark.parametrize("obstacle", ["no ranges", "no cache", "another revision"])
def test_the_whole_file_is_downloaded_where_the_tower_cannot_be(hub, obstacle, monkeypatch):
    hub.has_ranges = obstacle != "no ranges"
    if obstacle == "no cache":
        monkeypatch.setenv("DENSECAP_CACHE", __file__)
    revision = "a" * 40 if obstacle == "another revision" else REVISIONS[SIGLIP]
    path = find_image_weights(f"{SIGLIP}@{revision}")
    assert (path.parent.name, path.read_bytes()) == (revision, WHOLE)


def test_a_folder_is_known_for_the_repository_that_it_is_a_copy_of(hub, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(WHOLE)
    assert repository_of_copy(str(tmp_path)) == SIGLIP
    for other in ({"vision_model.a": torch.ones(3)}, {"a": torch.ones(3)}):
        safetensors.torch.save_file(other, tmp_path / "model.safetensors")
        assert repository_of_copy(str(tmp_path)) == ""
    assert (repository_of_copy(str(tmp_path / "gone")), hub.paths) == ("", [])


def test_offline_nothing_is_asked_and_the_error_names_the_cures(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    trunk = TimmTrunk(name="vit_tiny_patch16_224", out_indices=[0], weights=SIGLIP)
    with pytest.raises(DenseCapError, match=r"(?s)offline.*--trunk.*--model starter"):
        trunk.ensure_filled()
    assert hub.paths == []


def test_timm_and_transformers_are_asked_for_the_pinned_revisions(hub):
    hub.content = safetensors.torch.save(timm.create_model("resnet18").state_dict())
    create_timm_model("resnet18", "timm")
    options = {"DETECTOR": "facebook/detr-resnet-50"}
    with pytest.raises(DenseCapError, match="cannot be loaded"):  # This hub has no config.json.
        ObjectExtractor(options, channel_order="RGB", device="cpu").detector  # noqa: B018
    asked = {tuple(path[1:].rpartition("/")[0].split("/resolve/")) for path in hub.paths}
    assert asked == {
        (name, REVISIONS[name]) for name in ("timm/resnet18.a1_in1k", "facebook/detr-resnet-50")
    }


def test_a_source_may_name_its_revision_and_a_folder_is_taken_as_it_is(tmp_path):
    assert (repository_of(f"{SIGLIP}@v2"), revision_of(f"{SIGLIP}@v2")) == (SIGLIP, "v2")
    assert revision_of("makers/trunk") == "main"
    (tmp_path / "trunk@home").mkdir()
    assert repository_of(str(tmp_path / "trunk@home")) == str(tmp_path / "trunk@home")


def test_every_repository_that_a_config_names_is_pinned():
    files = [*ROOT.glob("configs/**/*.yaml"), *ROOT.glob("densecap_d2/*/config.yaml")]
    text = "".join(path.read_text() for path in files)
    named = set(re.findall(r"(?m)(?:WEIGHTS|DETECTOR|TOWER): ([\w-]+/[\w.-]+)(?<!\.yaml)$", text))
    assert "facebook/dinov2-small" in named
    assert named <= REVISIONS.keys()
