"""An image in any colour space that its file states is read as sRGB."""

import json
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from densecap_d2.data import read_image
from densecap_d2.data.media import colours, images

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# sRGB with the names of its red and blue primaries exchanged
SWAPPED = SRGB.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
GREY = SRGB[:16] + b"GRAY" + SRGB[20:].replace(b"rTRC", b"kTRC")
# The same with a gamma of 1 in the place of 2.4
LINEAR_GREY = GREY.replace(struct.pack(">I", round(2.4 * 2**16)), struct.pack(">I", 2**16))


def centre(path):
    pixels = read_image(path)
    return pixels[len(pixels) // 2, pixels.shape[1] // 2].astype(int)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tiff", "a.webp", "a.avif", "a.heic"])
def test_an_embedded_profile_is_applied(tmp_path, name):
    images._register_phone_formats()
    Image.new("RGB", (64, 64), (200, 90, 30)).save(tmp_path / name, icc_profile=SWAPPED)
    np.testing.assert_allclose(centre(tmp_path / name), (30, 90, 200), atol=4)


@pytest.mark.parametrize(
    ("image", "profile", "colour"),
    [
        (Image.new("RGBA", (4, 4), (200, 90, 30, 255)), SWAPPED, (30, 90, 200)),
        (Image.new("RGBA", (4, 4), (200, 90, 30, 0)), SWAPPED, (255, 255, 255)),
        (Image.new("RGB", (4, 4), (200, 90, 30)).quantize(), SWAPPED, (30, 90, 200)),
        (Image.new("L", (4, 4), 128), LINEAR_GREY, (192, 192, 192)),
        (Image.new("I;16", (4, 4), 128 * 257), LINEAR_GREY, (192, 192, 192)),
        (Image.new("RGB", (4, 4), (200, 90, 30)), LINEAR_GREY, (200, 90, 30)),
        (Image.new("RGB", (4, 4), (200, 90, 30)), SWAPPED[:200], (200, 90, 30)),
    ],
    ids=["opaque", "clear", "palette", "grey", "deep", "unfitting", "damaged"],
)
def test_a_profile_is_applied_in_any_mode_that_it_fits(tmp_path, image, profile, colour):
    image.save(tmp_path / "a.png", icc_profile=profile)
    np.testing.assert_allclose(centre(tmp_path / "a.png"), colour, atol=2)


def test_an_srgb_profile_costs_no_conversion():
    image = Image.new("RGB", (4, 4))
    assert colours.from_profile(image, SRGB) is image


def save_with_code_points(path, stored, primaries, transfer):
    images._register_phone_formats()
    image = Image.new("RGB", (64, 64), stored)
    if path.suffix == ".heic":
        options = {"color_primaries": primaries, "transfer_characteristics": transfer}
        pillow_heif.from_pillow(image).save(path, quality=-1, chroma=444, **options)
        return
    image.save(path, quality=100)
    content = path.read_bytes()
    if path.suffix == ".avif":
        at = content.index(b"colrnclx") + 8
        path.write_bytes(content[:at] + struct.pack(">HH", primaries, transfer) + content[at + 4 :])
    else:
        chunk = b"cICP" + bytes([primaries, transfer, 0, 1])
        chunk = struct.pack(">I8sI", 4, chunk, zlib.crc32(chunk))
        path.write_bytes(content[:33] + chunk + content[33:])


@pytest.mark.parametrize("name", ["a.heic", "a.avif", "a.png"])
@pytest.mark.parametrize(
    ("stored", "primaries", "transfer", "shown"),
    [
        ((200, 90, 30), 1, 13, (200, 90, 30)),
        ((117, 251, 76), 12, 13, (0, 255, 0)),  # sRGB's green, as CSS gives it in Display P3
        # ITU-R BT.2408: an 18% grey card is at 38% of either signal, and white at 58% and 75%.
        ((97, 97, 97), 9, 16, (101, 101, 101)),
        ((148, 148, 148), 9, 16, (243, 243, 243)),
        ((97, 97, 97), 9, 18, (118, 118, 118)),
        ((191, 191, 191), 9, 18, (243, 243, 243)),
        ((255, 255, 255), 9, 16, (255, 255, 255)),
    ],
)
def test_wide_primaries_and_hdr_are_converted(tmp_path, name, stored, primaries, transfer, shown):
    save_with_code_points(tmp_path / name, stored, primaries, transfer)
    np.testing.assert_allclose(centre(tmp_path / name), shown, atol=8)


@pytest.mark.parametrize("kind", ["icc_profile", "hdr_pq"])
def test_the_sample_photographs_have_their_true_colours(real_data, kind):
    folder = real_data(f"../faults/{kind}")
    for name, regions in json.loads((folder / "expected.json").read_text()).items():
        pixels = read_image(folder / name).astype(int)
        for region in regions:
            x, y, width, height = region["box"]
            np.testing.assert_allclose(
                pixels[y + height // 2, x + width // 2], region["rgb"], atol=12
            )
