"""The loose images and videos that a command is given."""

import itertools
import math
import os
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ..formats.fields import ImageId, ids_of_files, looks_like_image
from .images import ImageError, read_image

# A folder with this file holds our own pictures, which a second run must not take for photographs.
OUTPUT_MARK = ".densecap"
_VIDEO_ENDINGS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")
_USUAL_FRAME_RATE = 25.0


class Source(NamedTuple):
    path: str
    image_id: ImageId


class Frame(NamedTuple):
    """An image, or one frame of a video with its number and its time in seconds."""

    pixels: NDArray[np.uint8]
    number: int | None = None
    time: float | None = None


def is_video(path: str) -> bool:
    return path.lower().endswith(_VIDEO_ENDINGS)


def find_sources(inputs: Sequence[str], *, videos: bool) -> list[Source]:
    """The files that are named, whatever they are; and the images at any depth in the folders."""
    paths: dict[str, str] = {}
    for named in map(_without_tilde, inputs):
        for path in _walk(named, videos) if os.path.isdir(named) else [named]:
            paths.setdefault(os.path.abspath(path), path)
    if not any(map(os.path.exists, paths)):
        cause = "does not exist" if paths else "holds no image"
        raise InputError(f"{next(iter(paths), inputs[0])} {cause}.")
    root = os.path.commonpath([os.path.dirname(path) for path in paths])
    ids = ids_of_files([Path(path).relative_to(root).as_posix() for path in paths])
    return [Source(*pair) for pair in zip(paths.values(), ids, strict=True)]


def _without_tilde(path: str) -> str:
    """Not every shell expands the one in `make demo IMAGES=~/photos`."""
    return path if os.path.exists(path) else os.path.expanduser(path)


def _walk(folder: str, videos: bool) -> Iterable[str]:
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".")
            and not os.path.exists(os.path.join(place, name, OUTPUT_MARK))
        )
        for name in sorted(names):
            if not name.startswith(".") and (looks_like_image(name) or (videos and is_video(name))):
                yield os.path.join(place, name)


def read_frames(path: str, *, every: float, skip: Container[int | None] = ()) -> Iterator[Frame]:
    """An image, or a video's frames `every` so many seconds; but not those numbered in `skip`."""
    if not is_video(path):
        if None not in skip:
            yield Frame(read_image(path))
        return
    if not os.path.isfile(path):
        raise ImageError(f"{path}: the video does not exist.", "missing_image")
    if any("\ud800" <= letter <= "\udfff" for letter in os.path.abspath(path)):
        raise ImageError(f"{path}: OpenCV cannot open a video whose path is not UTF-8.")
    video = cv2.VideoCapture(os.path.abspath(path))  # a relative name could pass for an address
    try:
        yield from _video_frames(path, video, every, skip)
    finally:
        video.release()


def _video_frames(
    path: str, video: cv2.VideoCapture, every: float, skip: Container[int | None]
) -> Iterator[Frame]:
    rate = video.get(cv2.CAP_PROP_FPS)
    rate = rate if math.isfinite(rate) and rate > 0 else _USUAL_FRAME_RATE
    step, stated = max(round(every * rate), 1), video.get(cv2.CAP_PROP_FRAME_COUNT)
    for number in itertools.count():
        if not video.grab():
            break
        if number % step == 0 and number not in skip:
            decoded, bgr = video.retrieve()
            if decoded:
                yield Frame(np.asarray(bgr[:, :, ::-1], np.uint8), number, number / rate)
    if number == 0:
        raise ImageError(f"{path}: the file is empty or not a video that OpenCV reads.")
    if number < 0.9 * stated - 1:  # containers only estimate their length
        raise ImageError(f"{path}: the video ends after {number} of its {stated:.0f} frames.")
