"""The version of each stored format. docs/formats.md describes the formats."""

from ..errors import LaterFormatError

CHECKPOINT_FORMAT = 1
EXPORT_FORMAT = 1
RECEIPT_FORMAT = 1
ONNX_FORMAT = 2
STORE_FORMAT = 1
INDEX_FORMAT = 3
VECTOR_INDEX_FORMAT = 2
PHRASE_BANK_FORMAT = 1
SIDECAR_FORMAT = 1


def require_known_format(what: object, version: int, newest: int) -> None:
    """Refuse `what`, a file or its description, if a later release has written it."""
    if version > newest:
        raise LaterFormatError(
            f"{what} has format {version}, and this densecap_d2 reads up to {newest}. "
            "Upgrade densecap_d2."
        )
