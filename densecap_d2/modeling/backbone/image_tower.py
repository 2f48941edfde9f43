"""Downloads the image tower of a SigLIP without its text tower, which is most of the file."""

import hashlib
import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from filelock import FileLock

from ...errors import WeightsError
from ...progress import progress
from ...storage.checksums import file_checksum
from ...storage.files import as_file_name, cache_root, stamp, write_atomically
from ...storage.hub import cached_hub_file, find_hub_file, repository_of, revision_of

# The SHA-256 of the file that `_cut_out_tower` makes of each repository's pinned revision.
CHECKSUMS = {
    "google/siglip-base-patch16-224": (
        "0bcac20ea6bb5e64f6ce20416075900cab6525258d82b636ca7f52e8f2e07a85"
    ),
    "google/siglip2-base-patch16-224": (
        "fd50e27040d400ab07dec33a7c20ca79473a86bd7c6a2816774bd90120838c25"
    ),
}
_FILE = "model.safetensors"
_PREFIX = "vision_model."
_CHUNK_BYTES = 2**24
_PARTIAL_CONTENT = 206


def find_image_weights(source: str) -> Path:
    """Return a safetensors file with the image network of a folder or a repository.

    That is the whole `model.safetensors` if it is on this machine, or has no entry in `CHECKSUMS`.
    Otherwise it is the image tower alone, which is downloaded into our cache once.
    """
    repository, revision = repository_of(source), revision_of(source)
    is_pinned = repository in CHECKSUMS and revision == revision_of(repository)
    if not is_pinned or cached_hub_file(source, _FILE):
        return find_hub_file(source, _FILE)
    path = cache_root() / "image_towers" / f"{as_file_name(repository)}-{revision}.safetensors"
    if _has_checksum(path, CHECKSUMS[repository]):
        return path
    lock = FileLock(path.with_suffix(".lock"))  # The processes of one run download it once.
    try:
        lock.acquire()
    except OSError:  # A service may have the hub's cache to write to, and not ours.
        return find_hub_file(source, _FILE)
    try:
        if _has_checksum(path, CHECKSUMS[repository]) or _download(repository, revision, path):
            return path
    finally:
        lock.release()
    return find_hub_file(source, _FILE)


def repository_of_copy(folder: str) -> str:
    """Return the repository in `CHECKSUMS` whose image tower a folder holds, or else ""."""

    def read(start: int, end: int) -> bytes:
        with find_hub_file(folder, _FILE).open("rb") as stream:
            stream.seek(start)
            return stream.read(end - start)

    if not Path(folder).exists():
        return ""
    try:
        checksum = hashlib.sha256(_cut_out_tower(read, f"Identifying {folder}")).hexdigest()
    except (OSError, ValueError):  # It holds no weights, or no image tower.
        return ""
    return next((name for name in CHECKSUMS if CHECKSUMS[name] == checksum), "")


def _download(repository: str, revision: str, path: Path) -> bool:
    """Write the tower to `path`. Return false if the server sends only whole files."""
    from huggingface_hub import constants, get_session, hf_hub_url
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

    url = hf_hub_url(repository, _FILE, revision=revision)
    request = partial(
        dict[str, object], method="GET", url=url, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
    )

    def headers(start: int, end: int) -> dict[str, str]:
        return build_hf_headers() | {"Range": f"bytes={start}-{end - 1}"}

    def read(start: int, end: int) -> bytes:
        response = http_backoff(**request(headers=headers(start, end)))
        hf_raise_for_status(response)
        return bytes(response.content)

    # This request is not retried, so that a machine with no network is told so at once.
    with get_session().stream(**request(headers=headers(0, 8))) as response:
        hf_raise_for_status(response)
        if response.status_code != _PARTIAL_CONTENT:
            return False
    tower = _cut_out_tower(read, f"Downloading the image tower of {repository}")
    if hashlib.sha256(tower).hexdigest() != CHECKSUMS[repository]:
        raise WeightsError(f"The image tower that {url} sent has the wrong checksum.")
    with write_atomically(path) as stream:
        stream.write(tower)
    return True


def _cut_out_tower(read: Callable[[int, int], bytes], activity: str) -> bytearray:
    """Return a safetensors file of the tower's tensors, which lie together in the one of `read`."""
    data_start = 8 + int.from_bytes(read(0, 8), "little")
    header = json.loads(read(8, data_start))
    tensors = {name: entry for name, entry in header.items() if name.startswith(_PREFIX)}
    offsets = [offset for entry in tensors.values() for offset in entry["data_offsets"]]
    for entry in tensors.values():
        entry["data_offsets"] = [offset - min(offsets) for offset in entry["data_offsets"]]
    text = json.dumps(tensors, sort_keys=True).encode()
    text += b" " * (-len(text) % 8)  # The tensors stay aligned.
    tower = bytearray(len(text).to_bytes(8, "little") + text)
    start, end = data_start + min(offsets), data_start + max(offsets)
    description = f"{activity} ({(end - start) / 2**20:.0f} MiB)"
    for chunk in progress(range(start, end, _CHUNK_BYTES), unit="chunk", description=description):
        tower += read(chunk, min(chunk + _CHUNK_BYTES, end))
    return tower


def _has_checksum(path: Path, checksum: str) -> bool:
    return path.is_file() and _sha256(path, *stamp(path)) == checksum


@cache
def _sha256(path: Path, *_stamp: int) -> str:
    return file_checksum(path)
