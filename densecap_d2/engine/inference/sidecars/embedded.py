"""Reads what a photograph's own file says about it, as XMP."""

from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image, IptcImagePlugin

from ....data.media.images import ImageError, read_with
from ....errors import InputError
from .packet import Packet, add_item, as_xml_text

# Each field's name in XMP, and its kind of array. digiKam hides these where a sidecar lacks them.
_EXIF = {
    ExifTags.Base.ImageDescription: ("dc:description", "rdf:Alt"),
    ExifTags.Base.Artist: ("dc:creator", "rdf:Seq"),
    ExifTags.Base.Copyright: ("dc:rights", "rdf:Alt"),
}
_IPTC = {
    5: ("dc:title", "rdf:Alt"),
    10: ("photoshop:Urgency", ""),
    15: ("photoshop:Category", ""),
    20: ("photoshop:SupplementalCategories", "rdf:Bag"),
    25: ("dc:subject", "rdf:Bag"),
    40: ("photoshop:Instructions", ""),
    80: ("dc:creator", "rdf:Seq"),
    85: ("photoshop:AuthorsPosition", ""),
    90: ("photoshop:City", ""),
    92: ("Iptc4xmpCore:Location", ""),
    95: ("photoshop:State", ""),
    100: ("Iptc4xmpCore:CountryCode", ""),
    101: ("photoshop:Country", ""),
    103: ("photoshop:TransmissionReference", ""),
    105: ("photoshop:Headline", ""),
    110: ("photoshop:Credit", ""),
    115: ("photoshop:Source", ""),
    116: ("dc:rights", "rdf:Alt"),
    120: ("dc:description", "rdf:Alt"),
    122: ("photoshop:CaptionWriter", ""),
}
# Inside a photograph these yield to Exif and the pixels, and are often stale. In a sidecar they
# would win: Immich would move a scan of 1975 to the day on which it was scanned.
_DATES = ("xmp:CreateDate", "exif:DateTimeOriginal", "exif:GPSTimeStamp")
_SIZE = ("tiff:ImageWidth", "tiff:ImageLength")
_ORIENTATION = "tiff:Orientation"


class _Header(NamedTuple):
    """Holds a photograph's XMP; each older field's name, kind and value; and two facts of Exif."""

    xmp: bytes
    fields: list[tuple[str, str, object]]
    orientation: int
    has_date: bool


def read_embedded(photo: Path) -> tuple[Packet, int]:
    """Return a photograph's XMP, completed from its IPTC and Exif, and its Exif orientation."""
    try:
        xmp, fields, orientation, has_date = read_with(photo, _read_header)
    except ImageError as error:
        raise InputError(str(error).removeprefix(f"{photo}: ")) from None
    try:
        packet = Packet(xmp) if xmp else Packet()
        for name, kind, values in fields:
            _complete(packet, name, kind, _texts(values))
    except InputError as error:
        raise InputError(f"a sidecar would hide the XMP inside it, and {error}") from None
    for name in (*_SIZE, *(_DATES if has_date else ())):
        packet.delete(name)
    if packet.text(_ORIENTATION) != str(orientation):
        packet.delete(_ORIENTATION)
    return packet, orientation


def _read_header(image: Image.Image) -> _Header:
    exif, iptc = image.getexif(), IptcImagePlugin.getiptcinfo(image) or {}  # type: ignore[arg-type]
    fields: list[tuple[str, str, object]] = [
        *((*field, iptc.get((2, number))) for number, field in _IPTC.items()),
        *((*field, exif.get(number)) for number, field in _EXIF.items()),
        ("exif:UserComment", "rdf:Alt", _comment(exif)),
    ]
    # The HEIC reader turns the pixels itself, and moves the orientation here.
    orientation = image.info.get("original_orientation") or exif.get(ExifTags.Base.Orientation, 1)
    xmp = image.info.get("xmp") or b""
    xmp = (xmp.encode() if isinstance(xmp, str) else bytes(xmp)).strip(b"\0 \t\r\n")
    has_date = ExifTags.Base.DateTimeOriginal in exif.get_ifd(ExifTags.IFD.Exif)
    return _Header(xmp, fields, orientation if orientation in range(1, 9) else 1, has_date)


def _complete(packet: Packet, name: str, kind: str, texts: list[str]) -> None:
    """Add the texts that a bag lacks, or fill any other field if it is empty."""
    present = packet.texts(name)
    if kind == "rdf:Bag":
        for text in dict.fromkeys(text for text in texts if text not in present):
            add_item(packet.array(name), text)
    elif texts and not present and kind:
        packet.set_texts(name, texts if kind == "rdf:Seq" else texts[:1], kind)
    elif texts and not packet.has(name):
        packet.add_text(name, texts[0])


def _comment(exif: Image.Exif) -> object:
    """Return Exif's UserComment without its first eight bytes, which name its encoding."""
    value = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.UserComment)
    if not isinstance(value, bytes):
        return value
    if value.startswith(b"UNICODE"):
        encoding = "utf-16-le" if exif.endian == "<" else "utf-16-be"
        return value[8:].decode(encoding, "replace").encode()
    return value[8:] if value.startswith(b"ASCII") else None


def _texts(values: object) -> list[str]:
    """Decode one value or a list as UTF-8, or else as Windows' Latin, and leave out blank ones."""
    texts = []
    for value in values if isinstance(values, list) else [values]:
        # Pillow has decoded Exif's bytes as Latin-1, whatever they are.
        encoded = value.encode("latin-1", "replace") if isinstance(value, str) else value
        if isinstance(encoded, bytes):
            try:
                texts.append(encoded.decode())
            except UnicodeDecodeError:
                texts.append(encoded.decode("cp1252", "replace"))
    return list(filter(None, map(as_xml_text, texts)))
