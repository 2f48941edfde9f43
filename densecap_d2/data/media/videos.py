"""Reads frames of a video at intervals, by the frames' own time stamps."""

import math
from collections import deque
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from .colours import CodePoints, from_code_points
from .images import MAX_PIXELS, ImageError, Photo, read_photo

_ENDINGS = (
    ".mp4",
    ".m4v",
    ".mov",
    ".avi",
    ".mkv",
    ".webm",
    ".mpg",
    ".mpeg",
    ".wmv",
    ".3gp",
    ".mts",
)
_USUAL_FRAME_RATE = 25
_STAMP_ROUNDING = 0.001  # Matroska keeps whole milliseconds.
_LENGTH_SLACK = 0.5  # A healthy file's packets may end this many seconds before its stated length.
_UNKNOWN_AVI_LENGTH = 2**30  # FFmpeg states this where it cannot go back to the header.


class Frame(NamedTuple):
    """Holds an image, or one frame of a video with its number and its time in seconds."""

    photo: Photo
    number: int | None = None
    time: float | None = None


def is_video(path: str) -> bool:
    """Return whether a file's name ends as a video's does."""
    return path.lower().endswith(_ENDINGS)


def read_frames(
    path: str, *, every: float, skip: Container[int | None] = (), side: int = MAX_PIXELS
) -> Iterator[Frame]:
    """Yield an image, or the first frame in each `every` seconds of a video, as a player shows it.

    Args:
        skip: the numbers of frames to leave out. An image's number is None.
        side: the long side to which an image may be reduced.

    Raises:
        ImageError: the file cannot be read. A video that is cut short first yields what it has.
    """
    if not is_video(path):
        if None not in skip:
            yield Frame(read_photo(path, side))
        return
    try:
        # Given the name, FFmpeg could take it for an address.
        with open(path, "rb") as file, av.open(file, "r") as container:
            video = container.streams.best("video")
            if not isinstance(video, av.VideoStream):
                raise ImageError(f"{path}: the file holds no picture.")
            for number, time, frame in _at_intervals(_decode(path, container, video), every):
                if not number:
                    matrix = _display_matrix(frame)
                if number not in skip:
                    pixels = _to_pixels(path, frame, float(video.sample_aspect_ratio or 1))
                    yield Frame(Photo.of(_upright(pixels, matrix)), number, time)
    except FileNotFoundError:
        raise ImageError(f"{path}: the video does not exist.", "missing_image") from None
    except MemoryError:
        raise ImageError(f"{path}: a frame does not fit in memory.", "oversized_image") from None
    except (av.FFmpegError, OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise ImageError(f"{path}: the video cannot be read ({cause}).") from None


def _to_pixels(path: str, frame: av.VideoFrame, pixel_aspect: float) -> NDArray[np.uint8]:
    """Return a frame in sRGB, with square pixels."""
    width, height = max(round(frame.width * pixel_aspect), 1), frame.height
    if width * height > MAX_PIXELS:
        problem = f"{path}: a frame has more than {MAX_PIXELS:,} pixels, the limit."
        raise ImageError(problem, "oversized_image")
    space = CodePoints(frame.color_primaries, frame.color_trc)
    if space.needs_converting:
        deep = frame.to_ndarray(width=width, height=height, format="rgb48le")
        return from_code_points(np.asarray(deep, np.uint16), space)
    return np.asarray(frame.to_ndarray(width=width, height=height, format="rgb24"), np.uint8)


def _display_matrix(frame: av.VideoFrame) -> NDArray[np.int32]:
    """Return the matrix (2, 2) that takes a stored pixel's row vector (x, y) to the shown one's."""
    if (stated := frame.side_data.get("DISPLAYMATRIX")) is None:
        return np.eye(2, dtype=np.int32)
    return np.frombuffer(bytes(stated), np.int32).reshape(3, 3)[:2, :2]


def _upright(pixels: NDArray[np.uint8], matrix: NDArray[np.int32]) -> NDArray[np.uint8]:
    """Turn pixels by the display matrix's nearest quarter turn, and mirror them if it does."""
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    across, down = (-1 if factor < 0 else 1 for factor in matrix.diagonal())
    return np.ascontiguousarray(pixels[::down, ::across])


def _at_intervals(
    frames: Iterator[tuple[int, float, av.VideoFrame]], every: float
) -> Iterator[tuple[int, float, av.VideoFrame]]:
    first_time, last_interval = 0.0, -1
    for number, time, frame in frames:
        first_time = first_time if number else time
        interval = math.floor((time - first_time + _STAMP_ROUNDING) / every) if every else number
        # A small step back in time is jitter. A large one is a second recording in the same file.
        if interval not in (last_interval, last_interval - 1):
            last_interval = interval
            yield number, time, frame


def _decode(
    path: str, container: InputContainer, video: av.VideoStream
) -> Iterator[tuple[int, float, av.VideoFrame]]:
    """Yield every frame with its number and time, and then check that the file was whole."""
    video.codec_context.thread_type = "AUTO"
    start = max(container.start_time or 0, 0) / av.time_base
    rate = float(video.guessed_rate or _USUAL_FRAME_RATE)
    # AVI stamps packets in the order of decoding, so its frames take those stamps in turn.
    avi_times: deque[float] = deque()
    number, end = 0, 0.0
    for packet in container.demux():
        tick = float(packet.time_base or 0)
        # Every stream counts towards the length, as the sound may outlast the picture.
        end = max(end, ((packet.pts or packet.dts or 0) + (packet.duration or 0)) * tick)
        if packet.stream is not video:
            continue
        with suppress(av.InvalidDataError):  # A player also goes on past a damaged packet.
            frames = video.decode(packet)
            if container.format.name == "avi" and packet.dts is not None:
                avi_times.append(packet.dts * tick)
            for frame in frames:
                time = number / rate if frame.time is None else frame.time - start
                yield number, round(avi_times.popleft() if avi_times else time, 6), frame
                number += 1
    if not number:
        raise ImageError(f"{path}: the video has no frame that can be decoded.")
    if end < (length := _stated_length(container, video)) - _LENGTH_SLACK:
        raise ImageError(f"{path}: the video is cut short, at {end:.1f} of its {length:.1f} s.")


def _stated_length(container: InputContainer, video: av.VideoStream) -> float:
    """Return the seconds that the file's header promises, or 0 where FFmpeg only estimates them."""
    formats = container.format.name.split(",")
    if "avi" in formats:  # FFmpeg fits an AVI's duration to what is left of the file.
        return float(video.frames % _UNKNOWN_AVI_LENGTH * (video.time_base or 0))
    # Matroska states no stream's duration, so one is there only if it was guessed from bit rates.
    if "mp4" in formats or ("matroska" in formats and video.duration is None):
        return (container.duration or 0) / av.time_base
    return 0.0
