"""Pins the revision of each Hugging Face repository that we name, and finds files in them.

A source is a folder, `owner/name`, or `owner/name@revision`.
"""

from pathlib import Path

REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    "HuggingFaceTB/SmolVLM-500M-Instruct": "753c1752602b5e739af7a7fa6947a635051897a3",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}


def repository_of(source: str) -> str:
    """Return `source` without its revision. A folder's name is kept whole."""
    return source if Path(source).exists() else source.partition("@")[0]


def revision_of(source: str) -> str:
    """Return the revision that `source` names, or else the pinned one, or else "main"."""
    repository = repository_of(source)
    return source.removeprefix(repository)[1:] or REVISIONS.get(repository, "main")


def cached_hub_file(source: str, name: str) -> Path | None:
    """Return the file `name` of a folder or a repository, if that takes no download."""
    if Path(source).exists():
        return Path(source, name) if Path(source).is_dir() else Path(source)
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(repository_of(source), name, revision=revision_of(source))
    return Path(cached) if isinstance(cached, str) else None


def find_hub_file(source: str, name: str) -> Path:
    """Return the file `name` of a folder or a repository. A download shows a progress bar."""
    # Asking the hub whether a cached file is current takes long where there is no network.
    if cached := cached_hub_file(source, name):
        return cached
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository_of(source), name, revision=revision_of(source)))
