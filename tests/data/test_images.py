import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from densecap_d2 import DenseCapError
from densecap_d2.data import CaptionMapper, read_image
from densecap_d2.data.media import images

from ..helpers import tiny_config, tiny_model

RED = Image.new("RGB", (6, 4), (200, 0, 0))


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("plain.png", RED, (200, 0, 0)),
        ("cmyk.jpg", RED.convert("CMYK"), (200, 0, 0)),
        ("palette.gif", RED.quantize(), (200, 0, 0)),
        ("lossy.webp", RED, (200, 0, 0)),
        ("scan.tiff", RED, (200, 0, 0)),
        ("grey.png", Image.new("L", (6, 4), 90), (90, 90, 90)),
        ("deep.png", Image.new("I;16", (6, 4), 90 * 257), (90, 90, 90)),
        ("hidden.png", Image.new("RGBA", (6, 4), (200, 0, 0, 0)), (255, 255, 255)),
    ],
)
def test_an_image_reads_as_a_viewer_shows_it(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    pixels = read_image(tmp_path / name)
    assert pixels.shape == (4, 6, 3)
    np.testing.assert_allclose(pixels[2, 3].astype(int), colour, atol=3)
    assert np.array_equal(read_image(tmp_path / name, "BGR"), pixels[:, :, ::-1])


@pytest.mark.parametrize("ending", ["jpg", "HEIC", "avif"])
def test_a_phones_photograph_is_read_and_turned_upright_once(tmp_path, ending):
    sideways, path = Image.new("RGB", (96, 64), (0, 0, 200)), tmp_path / f"phone.{ending}"
    sideways.paste((200, 0, 0), (0, 0, 48, 64))
    exif = Image.Exif()
    exif[0x0112] = 6
    if ending == "HEIC":
        pillow_heif.from_pillow(sideways).save(path, exif=exif.tobytes())
    else:
        images._register_phone_formats()
        sideways.save(path, exif=exif.tobytes())
    pixels = read_image(path)
    assert pixels.shape == (96, 64, 3)
    np.testing.assert_allclose(pixels[[10, 86], 32].astype(int), [[200, 0, 0], [0, 0, 200]], atol=9)
    with pytest.raises(DenseCapError, match="the image's bytes: "):
        read_image(path.read_bytes()[:-30])


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "raw.tiff", "tiff_lzw.tiff"])
def test_every_orientation_gives_the_same_upright_pixels_and_size(tmp_path, name, mode):
    upright = np.kron(np.arange(0, 240, 40, np.uint8).reshape(2, 3), np.ones((8, 8), np.uint8))
    turned = upright.T
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [turned, turned[::-1], turned[::-1, ::-1], turned[:, ::-1]]
    for orientation, pixels in enumerate(stored, 1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        options = {"exif": exif, "compression": name.partition(".")[0], "lossless": True}
        Image.fromarray(pixels).convert(mode).save(tmp_path / name, **options)
        assert images.read_size(tmp_path / name) == upright.shape
        np.testing.assert_allclose(read_image(tmp_path / name)[..., 0].astype(int), upright, atol=2)


@pytest.mark.parametrize(
    ("name", "options", "warning"),
    [
        ("scan.tiff", {}, "has several pages, and only one page was read."),
        ("loop.gif", {}, "has several frames, and only one frame was read."),
        ("thumbnail.tiff", {"tiffinfo": {254: 1}}, None),
        ("gain_map.mpo", {}, None),
    ],
)
def test_a_file_of_several_pictures_says_that_one_was_read(
    tmp_path, caplog, name, options, warning
):
    second = Image.new("RGB", RED.size)
    second.encoderinfo = options
    RED.copy().save(tmp_path / name, save_all=True, append_images=[second])
    np.testing.assert_allclose(read_image(tmp_path / name)[0, 0].astype(int), (200, 0, 0), atol=3)
    assert caplog.messages == ([f"{tmp_path / name} {warning}"] if warning else [])


@pytest.mark.parametrize("start", [b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"])
def test_jpeg_xl_is_refused_by_name(start):
    with pytest.raises(DenseCapError, match="JPEG XL is not supported"):
        read_image(start + bytes(50))


def test_a_files_bytes_read_as_the_file_does(tmp_path):
    RED.save(tmp_path / "red.png")
    assert read_image((tmp_path / "red.png").read_bytes(), "BGR")[0, 0].tolist() == [0, 0, 200]
    with pytest.raises(DenseCapError, match="the image's bytes: the file is empty"):
        read_image(b"")


def test_threads_decode_at_the_same_time_and_change_no_global(tmp_path, monkeypatch):
    RED.save(tmp_path / "red.png")
    both_decoding = threading.Barrier(2, timeout=5)
    before = Image.MAX_IMAGE_PIXELS, list(warnings.filters)

    def to_pixels(image):
        both_decoding.wait()
        assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == before
        return np.asarray(image)

    monkeypatch.setattr(images, "to_pixels", to_pixels)
    with ThreadPoolExecutor(2) as pool:
        assert [p.shape for p in pool.map(read_image, [tmp_path / "red.png"] * 2)] == [
            (4, 6, 3)
        ] * 2


@pytest.mark.parametrize(("kept", "cause"), [(0, "empty"), (0.6, "truncated"), (None, "not exist")])
def test_a_bad_file_is_named_with_its_cause(tmp_path, kept, cause):
    path = tmp_path / "bad.jpg"
    if kept is not None:
        Image.effect_noise((99, 99), 50).save(path)
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(DenseCapError, match=rf"bad\.jpg.*{cause}"):
        read_image(path)


@pytest.mark.parametrize("size", [(1, 1), (1, 5000), (5000, 1)])
def test_the_thinnest_images_pass_through_the_mapper_and_the_model(tmp_path, size):
    Image.new("RGB", size).save(tmp_path / "thin.png")
    mapped = CaptionMapper(tiny_config(), is_train=False)({"file_name": tmp_path / "thin.png"})
    assert tiny_model()([mapped])[0]["instances"].image_size == size[::-1]


@pytest.mark.filterwarnings("ignore:Image size")
def test_the_limit_on_pixels_is_ours_and_pillows_is_left_as_it_was(tmp_path, monkeypatch):
    RED.save(tmp_path / "red.tiff")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2)
    assert read_image(tmp_path / "red.tiff").shape == (4, 6, 3)
    (tmp_path / "huge.pgm").write_bytes(b"P5 20000 13000 255 ")
    with pytest.raises(DenseCapError, match=r"huge\.pgm.*250,000,000 pixels"):
        read_image(tmp_path / "huge.pgm")
    assert Image.MAX_IMAGE_PIXELS == 2


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["png", "jpg", "gif", "webp", "tiff", "bmp"]), st.data())
def test_a_damaged_image_gives_pixels_or_an_error_with_its_name(tmp_path, ending, data):
    path = tmp_path / f"damaged.{ending}"
    RED.save(path)
    content = bytearray(path.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    content[place : place + data.draw(st.integers(1, 4))] = data.draw(st.binary(max_size=1))
    path.write_bytes(content)
    try:
        outcome = read_image(path).shape[2]
    except DenseCapError as error:
        outcome = str(error)
    assert outcome == 3 or "damaged." in outcome
