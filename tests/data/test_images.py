import numpy as np
import pytest
from PIL import Image

from densecap_d2 import DenseCapError
from densecap_d2.data import read_image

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


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    RED.save(tmp_path / "phone.jpg", exif=exif)
    assert read_image(tmp_path / "phone.jpg").shape == (6, 4, 3)


@pytest.mark.parametrize(("kept", "cause"), [(0, "empty"), (0.6, "truncated"), (None, "not exist")])
def test_a_bad_file_is_named_with_its_cause(tmp_path, kept, cause):
    path = tmp_path / "bad.jpg"
    if kept is not None:
        Image.effect_noise((99, 99), 50).save(path)
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(DenseCapError, match=rf"bad\.jpg.*{cause}"):
        read_image(path)
