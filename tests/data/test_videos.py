import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from densecap_d2 import DenseCapError
from densecap_d2.data import read_image
from densecap_d2.data.media.videos import read_frames

# Ten seconds at 10 frames a second. A frame's grey level is 20 times its time.
PICTURE = "-f lavfi -i color=s=32x16:r=10:d=10,format=gray,geq=lum=20*T"
H264 = "-c:v libx264 -pix_fmt yuv420p -qp 2"


@pytest.fixture
def ffmpeg(tmp_path):
    if not (program := shutil.which("ffmpeg") or shutil.which(Path(sys.prefix, "bin", "ffmpeg"))):
        pytest.skip("needs ffmpeg")

    def ffmpeg(arguments):
        subprocess.run([program, "-v", "error", *arguments.split()], cwd=tmp_path, check=True)
        return str(tmp_path / arguments.split()[-1])

    return ffmpeg


def times(path, every):
    """Return the frames' stated times, and the times that their pixels show."""
    frames = list(read_frames(path, every=every))
    shown = [frame.photo.pixels.mean() / 20 for frame in frames]
    return [f.time for f in frames], pytest.approx(shown, abs=0.09)


def test_a_video_that_was_cut_without_encoding_is_healthy(ffmpeg):
    whole = ffmpeg(f"{PICTURE} {H264} whole.mp4")
    assert times(ffmpeg(f"-ss 4 -i {whole} -c copy cut.mp4"), 2) == ([0, 2, 4], [4, 6, 8])


@pytest.mark.parametrize("options", ["-c:a flac", "-c:v ffv1 -c:a mp2 -b:a 32k -live 1"])
def test_a_video_whose_sound_outlasts_its_picture_is_healthy(ffmpeg, options):
    path = ffmpeg(f"{PICTURE} -f lavfi -i sine=d=30:r=16000 {options} long.mkv")
    assert times(path, 5)[1] == [0, 5]


def test_a_stream_whose_length_is_only_guessed_is_healthy(ffmpeg):
    inputs = "-f lavfi -i testsrc=d=2 -f lavfi -i sine=d=2:r=16000"
    path = ffmpeg(f"{inputs} -c:v mjpeg -c:a mp2 -b:a 32k -live 1 live.mkv")
    assert len(list(read_frames(path, every=1))) == 2


@pytest.mark.parametrize("ending", ["mp4", "mkv", "avi"])
def test_a_frame_of_a_variable_rate_has_its_own_time(ffmpeg, ending):
    codec = "-c:v mjpeg -q 1" if ending == "avi" else H264
    path = ffmpeg(
        f"{PICTURE} -vf select=lt(t\\,3)+not(mod(n\\,15)) -fps_mode vfr {codec} v.{ending}"
    )
    assert times(path, 2) == ([0, 2, 4.5, 6, 9],) * 2
    stated, shown = times(path, 0)
    assert (stated, len(stated)) == (shown, 35)


def test_frames_that_an_avi_stores_out_of_order_have_their_own_times(ffmpeg):
    stated, shown = times(ffmpeg(f"{PICTURE} {H264} -x264-params b-adapt=0:scenecut=0 b.avi"), 0)
    assert stated == shown


@pytest.mark.parametrize("ending", ["mp4", "mkv", "avi"])
def test_a_truncated_video_gives_what_it_has_and_then_says_so(ffmpeg, ending):
    path = Path(ffmpeg(f"{PICTURE} -c:v mjpeg -movflags faststart half.{ending}"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    frames = read_frames(str(path), every=3)
    assert [next(frames).time, next(frames).time] == [0, 3]
    with pytest.raises(DenseCapError, match=rf"half\.{ending}.* cut short, at .* of its 10\.0 s"):
        list(frames)


@pytest.mark.parametrize("mirror", ["", "-display_hflip"])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_turned_or_mirrored_video_reads_as_ffmpeg_shows_it(ffmpeg, degrees, mirror):
    stored = ffmpeg("-f lavfi -i testsrc=s=64x32:d=0.04 -c:v png stored.mov")
    path = ffmpeg(f"-display_rotation {degrees} {mirror} -i {stored} -c copy phone.mov")
    (frame,) = read_frames(path, every=1)
    assert np.array_equal(frame.photo.pixels, read_image(ffmpeg(f"-i {path} shown.png")))


def test_an_anamorphic_video_is_stretched_before_it_is_turned(ffmpeg):
    path = ffmpeg(f"-f lavfi -i testsrc=s=32x48:d=0.04 -vf setsar=2 {H264} wide.mp4")
    assert next(read_frames(path, every=1)).photo.pixels.shape == (48, 64, 3)
    path = ffmpeg(f"-display_rotation 90 -i {path} -c copy turned.mp4")
    assert next(read_frames(path, every=1)).photo.pixels.shape == (64, 48, 3)


@pytest.mark.parametrize("name", ["pq.mkv", "hlg.mkv"])
def test_an_hdr_video_has_the_colours_that_it_was_made_from(real_data, name):
    (frame, *_) = read_frames(str(real_data(f"../faults/misread/video/{name}")), every=1)
    stripes = [(220, 30, 30), (30, 200, 30), (30, 30, 220), (243, 243, 243)]
    np.testing.assert_allclose(frame.photo.pixels[16, 16::32].astype(int), stripes, atol=8)


def test_a_file_with_no_picture_is_named(ffmpeg, tmp_path):
    (tmp_path / "text.mkv").write_text("hello")
    for path in (ffmpeg("-f lavfi -i sine=d=1 sound.mp4"), tmp_path / "text.mkv", "absent.mp4"):
        with pytest.raises(DenseCapError, match=Path(path).name):
            next(read_frames(str(path), every=1))
