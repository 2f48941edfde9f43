"""Puts a description into an XMP packet, beside whatever people have put there.

Properties under `densecap:` record what was written. A later run replaces only the values that
still equal that record, so one that a person has edited is theirs from then on.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ....storage.versions import SIDECAR_FORMAT
from ....structures.boxes import to_corners
from .packet import Fields, Packet, add_element, add_item, as_xml_text, remove, text_of

FORMAT = "densecap:SidecarFormat"
DESCRIPTION, SUBJECT, REGIONS = "dc:description", "dc:subject", "mwg-rs:Regions"

# ExifTool drops the prefix, so a plain "densecap:Description" would pass for the description.
_OUR_SENTENCE = "densecap:WrittenSentence"
_OUR_KEYWORDS = "densecap:WrittenKeywords"
_OUR_REGIONS = "densecap:WrittenRegions"
# Photo managers copy a description into these too.
_DESCRIPTIONS = (DESCRIPTION, "tiff:ImageDescription", "exif:UserComment")
_CAMERAS_OWN = re.compile(r"(OLYMPUS|(KONICA )?MINOLTA|SANYO|SAMSUNG) DIGITAL CAMERA|SONY DSC")
_HIERARCHY, _TAGS_LIST = "lr:hierarchicalSubject", "digiKam:TagsList"
_KEYWORD_LISTS = (SUBJECT, _HIERARCHY, _TAGS_LIST)
# Immich and digiKam take any region with a Name for a face, and PhotoPrism any without a Type.
# Of the MWG's types (Face, Pet, Focus, BarCode), only an unused focus area claims nothing false.
_NOT_A_FACE = {"mwg-rs:Type": "Focus", "mwg-rs:FocusUsage": "NotEvaluatedNotUsed"}


def merge(
    packet: Packet, description: Mapping[str, Any], embedded: Packet, orientation: int
) -> None:
    """Write a description, with the upright photograph's "width" and "height", into a packet.

    Args:
        embedded, orientation: the photograph's own, from `read_embedded`.
    """
    _merge_sentence(packet, as_xml_text(description["caption"]))
    _merge_keywords(packet, list(map(as_xml_text, description["keywords"])), embedded)
    _merge_regions(packet, description, orientation)
    # The record stands last, so that a second run gives the same bytes.
    for name in (_OUR_SENTENCE, _OUR_KEYWORDS, _OUR_REGIONS):
        packet.set_texts(name, packet.texts(name))
    packet.delete(FORMAT)
    packet.add_text(FORMAT, str(SIDECAR_FORMAT))


def _merge_sentence(packet: Packet, sentence: str) -> None:
    if not sentence:
        return
    earlier = packet.text(_OUR_SENTENCE)
    theirs = [
        text
        for name in _DESCRIPTIONS[:2]
        for text in packet.texts(name)
        if text != earlier and not _CAMERAS_OWN.fullmatch(text)
    ]
    for name in _DESCRIPTIONS:
        if earlier in packet.texts(name):
            for item in packet.array(name, "rdf:Alt").findall("*"):
                if text_of(item) == earlier:
                    item.text = sentence
    if not theirs and sentence not in packet.texts(DESCRIPTION):
        packet.set_texts(DESCRIPTION, [sentence], "rdf:Alt")
    is_ours = sentence not in theirs and sentence in packet.texts(DESCRIPTION)
    packet.set_texts(_OUR_SENTENCE, [sentence] if is_ours else [])


def _merge_keywords(packet: Packet, keywords: Sequence[str], embedded: Packet) -> None:
    """Withdraw our outdated keywords and add the new. One that a person deleted stays deleted."""
    earlier = packet.texts(_OUR_KEYWORDS)
    paths = [text for name in _KEYWORD_LISTS for text in packet.texts(name) if text not in earlier]
    outdated = {word for word in earlier if word not in keywords and not _among(word, paths)}
    for name in _KEYWORD_LISTS:
        if outdated.intersection(packet.texts(name)):
            for item in packet.array(name).findall("*"):
                if text_of(item) in outdated:
                    remove(item)
            if not packet.texts(name):
                packet.delete(name)
    new = [word for word in dict.fromkeys(keywords) if not _among(word, [*earlier, *paths])]
    if new and not packet.texts(_HIERARCHY) and not packet.texts(_TAGS_LIST):
        # Immich reads no dc:subject. It and digiKam prefer this list, so it must hold all keywords.
        nested = embedded.texts(_HIERARCHY)
        flat = dict.fromkeys(packet.texts(SUBJECT) + embedded.texts(SUBJECT))
        for text in [*nested, *(word for word in flat if not _among(word, nested)), *new]:
            if text not in packet.texts(_HIERARCHY):
                add_item(packet.array(_HIERARCHY), text)
    for name in _KEYWORD_LISTS:
        if name == SUBJECT or packet.texts(name):
            for word in new:
                if word not in packet.texts(name):
                    add_item(packet.array(name), word)
    packet.set_texts(_OUR_KEYWORDS, [word for word in earlier if word in keywords] + new)


def _among(keyword: str, paths: Sequence[str]) -> bool:
    """Return whether a keyword is one of the paths, such as "Animals|Dog", or a level of one."""
    levels = (level for path in paths for level in (path, *re.split("[|/]", path)))
    return keyword.casefold() in map(str.casefold, levels)


def _merge_regions(packet: Packet, description: Mapping[str, Any], orientation: int) -> None:
    """Replace our regions. They stand last, as digiKam stops at the first that has no name."""
    earlier, written = packet.texts(_OUR_REGIONS), []
    regions = list(_stored_regions(description, orientation))
    if regions or packet.has(REGIONS):
        info = packet.structure(REGIONS)
        if not info.has("mwg-rs:AppliedToDimensions"):
            sides = (description["width"], description["height"])[:: -1 if orientation > 4 else 1]
            dimensions = info.structure("mwg-rs:AppliedToDimensions")
            for name, value in zip(("w", "h", "unit"), (*sides, "pixel"), strict=True):
                dimensions.add_text(f"stDim:{name}", str(value))
        items, taken = info.array("mwg-rs:RegionList"), set()
        for item in items.findall("*"):
            region = Fields.of(item)
            area = _area_of(region)
            is_claimed = region.text("mwg-rs:Name") or region.text("mwg-rs:Type") not in (
                "",
                "Focus",
            )
            if f"{area} {region.text('mwg-rs:Description')}" in earlier and not is_claimed:
                remove(item)
            else:
                taken.add(area)
        for area, caption in regions:
            if area not in taken:
                _add_region(Fields([add_element(items, "rdf:li")]), area, caption)
                written.append(f"{area} {caption}")
        if earlier and items.find("*") is None:
            packet.delete(REGIONS)
    packet.set_texts(_OUR_REGIONS, written)


def _stored_regions(description: Mapping[str, Any], orientation: int) -> Iterator[tuple[str, str]]:
    """Yield each region's area and caption.

    The MWG's area is a centre and a size, as shares of the sides of the image as it is stored,
    before its Exif orientation turns it.
    """
    sides = [description["width"], description["height"]] * 2
    for region in description["regions"]:
        near, far = (to_corners(region["bbox"])[0] / sides).clip(0, 1).reshape(2, 2)
        is_mirrored = [orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)]
        centre = np.where(is_mirrored, 1 - (near + far) / 2, (near + far) / 2)
        area = np.stack([centre, far - near])[:, :: -1 if orientation > 4 else 1]
        if (far > near).all() and (caption := as_xml_text(region["caption"])):
            yield _as_text(area.ravel().tolist()), caption


def _as_text(area: Sequence[float]) -> str:
    return " ".join(f"{value:.5f}" for value in area)


def _area_of(region: Fields) -> str:
    """Return a region's area in our spelling, or nothing if it is not a rectangle."""
    if not region.has("mwg-rs:Area"):
        return ""
    try:
        return _as_text(
            [float(region.structure("mwg-rs:Area").text(f"stArea:{n}")) for n in "xywh"]
        )
    except ValueError:
        return ""


def _add_region(region: Fields, area: str, caption: str) -> None:
    for name, value in {"mwg-rs:Description": caption, **_NOT_A_FACE}.items():
        region.add_text(name, value)
    fields = region.structure("mwg-rs:Area")
    for name, value in zip((*"xywh", "unit"), (*area.split(), "normalized"), strict=True):
        fields.add_text(f"stArea:{name}", value)
