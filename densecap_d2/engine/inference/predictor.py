"""Captions images that are in memory or on disk."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import zip_longest
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from numpy.typing import NDArray
from PIL import Image

from ...choices import DEFAULT_MODEL
from ...data import CaptionMapper
from ...data.formats.predictions import output_records
from ...data.media.ahead import read_ahead
from ...data.media.images import Photo, in_order
from ...errors import InputError
from ...modeling import DenseCaptioner, captions_whole_images
from ...modeling.backbone.pretrained import parameters_as_loaded
from ...storage.files import StrPath
from ...structures import Captions
from ...structures.boxes import to_corners
from ...text.templates import name_ids
from ..checkpoints import load_model, model_config, model_digest
from ..devices import default_batch_size, device_for, precision_of, runtime_for
from .inputs import AnyBoxes, AnyImage, AnyNames, as_names, as_photo, as_xywh, useful_side
from .windows import Window, merge_tiles, tile_windows, windows_for_boxes

Results = list[dict[str, Any]]
Description = dict[str, Any]
# A view is a model's input for one window of an image, with what is asked of that window.
_View = dict[str, Any]

_MAX_TILES = 8
_NONE_LEFT: Any = object()


class _Request(NamedTuple):
    """Holds the views of one image, the whole one first, and any given boxes (R, 4)."""

    views: list[_View]
    boxes: NDArray[np.float64] | None


class _Found(NamedTuple):
    """Holds all the regions of a view or of an image, and its sentence if that was asked for."""

    records: Results
    sentence: str | None
    is_given: bool = False


class CaptionPredictor:
    """Runs either kind of model on paths, encoded bytes, PIL images, or RGB arrays of uint8.

    An image's results are a list of {"bbox": [x, y, width, height], "score", "caption"}, by falling
    score. A model with names adds each "name". A whole-image captioner gives one {"caption"}.
    Several threads may call one predictor.
    """

    def __init__(
        self,
        model: StrPath | CfgNode = DEFAULT_MODEL,
        *,
        device: str | None = None,
        threshold: float = 0.0,
        top_k: int | None = None,
        batch_size: int | None = None,
        precision: str = "float32",
        trunk: StrPath | None = None,
        runtime: str | None = None,
        tiles: int = 1,
    ) -> None:
        """Load the model.

        Args:
            model: what `get_config` takes, or a `cfg`.
            device: by default the `cfg`'s, which from `get_config` is the best present.
            threshold, top_k: the lowest score and the most regions to keep. By default all that
                the model's config asks for, which is what scoring needs.
            batch_size: by default 4 on a CPU and 32 on a GPU. It is halved if memory runs out.
            precision: or "bfloat16", or on a CPU "int8". They change the results a little.
            trunk: a folder with the model's public trunk, in place of downloading it.
            runtime: "torch", or "onnx", which exports the model once and runs it with ONNX Runtime,
                on the CPU. There is then no `model` attribute. "int8" implies "onnx".
            tiles: also look at `tiles` by `tiles` windows of each image, to find small things.
        """
        if any(count is not None and count < 1 for count in (batch_size, top_k)):
            raise InputError("batch_size and top_k must be at least 1.")
        runtime = runtime_for(runtime, precision)
        self.cfg = cfg = model_config(model, device=device_for(runtime, device), trunk=trunk)
        if tiles not in range(1, 2 if captions_whole_images(cfg) else _MAX_TILES + 1):
            raise InputError(f"tiles is from 1 to {_MAX_TILES}, and 1 for a whole-image captioner.")
        # Never fewer: through TCM, the regions that are not kept still shape the others' captions.
        cfg.TEST.DETECTIONS_PER_IMAGE = max(
            cfg.TEST.DETECTIONS_PER_IMAGE, ceil((top_k or 0) / tiles**2)
        )
        self._onnx = None
        if runtime == "onnx":
            from .onnx.cache import cached_captioner, export_digest

            self._digest = export_digest(cfg, precision)
            self._onnx = cached_captioner(cfg, precision, self._digest)
        else:
            self.model = load_model(cfg)
            self._precision = precision_of(self.model.device, precision)
        self._mapper = CaptionMapper(cfg, is_train=False)
        # In less precision, a CPU's rounding would depend on the other images of a batch.
        if self._onnx or (precision != "float32" and self.model.device.type == "cpu"):
            batch_size = 1
        self._threshold = threshold
        self._top_k = top_k
        self._tiles = int(tiles)
        self._batch_size = batch_size or default_batch_size(cfg.MODEL.DEVICE)
        self._side = useful_side(cfg, tiles)

    def __call__(
        self, image: AnyImage, boxes: AnyBoxes | None = None, names: AnyNames | None = None
    ) -> Results:
        """Return the results of one image.

        Args:
            boxes: to caption, all of them, as they are and in their order. An array (R, 4) holds
                x, y, width, height. detectron2's `Boxes` and `Instances` hold corners. A box with
                no area in the image gets an empty caption and a score of 0.
            names: for each box, what to caption it as, or None to leave that to the model.
        """
        return self._results(self._run([self._request(image, boxes, names)])[0])

    def describe(
        self, image: AnyImage, boxes: AnyBoxes | None = None, names: AnyNames | None = None
    ) -> Description:
        """Return an image's sentence as "caption", its "keywords", and its "regions"."""
        return self._description(self._run([self._request(image, boxes, names, True)])[0])

    def each(
        self,
        images: Iterable[AnyImage],
        boxes: Iterable[AnyBoxes] | None = None,
        names: Iterable[AnyNames | None] | None = None,
    ) -> Iterator[Results]:
        """Yield the results of many images in their order. A list's files are read ahead.

        An image that cannot be used raises an error with its index, after all results before it.
        """
        return map(self._results, self._run_each(images, boxes, names, False))

    def describe_each(
        self,
        images: Iterable[AnyImage],
        boxes: Iterable[AnyBoxes] | None = None,
        names: Iterable[AnyNames | None] | None = None,
    ) -> Iterator[Description]:
        """Yield what `describe` gives for many images, as `each` does."""
        return map(self._description, self._run_each(images, boxes, names, True))

    def can_name(self, name: str) -> bool:
        """Return whether the model can caption a box as `name`."""
        try:
            self._require_name(name)
        except InputError:
            return False
        return True

    @cached_property
    def _digest(self) -> str:
        """Return the name under which this model's results are kept."""
        return model_digest(self.cfg, parameters_as_loaded(self.model))

    def _require_name(self, name: str) -> None:
        if not self.cfg.MODEL.NAMES:
            raise InputError('This model takes no names. The model "general" does.')
        vocabulary = self._onnx.vocabulary if self._onnx else self.model.vocabulary
        assert vocabulary is not None
        name_ids(vocabulary, name)

    def _run_each(
        self,
        images: Iterable[AnyImage],
        boxes: Iterable[AnyBoxes] | None,
        names: Iterable[AnyNames | None] | None,
        sentence: bool,
    ) -> Iterator[_Found]:
        if isinstance(images, str | bytes | os.PathLike | Image.Image):
            raise InputError("This takes several images. For one, use predictor(image).")
        lists: dict[str, Any] = {"image": images, "boxes": boxes, "names": names}
        lists = {key: value for key, value in lists.items() if value is not None}

        def request(row: tuple[Any, ...]) -> _Request:
            if any(part is _NONE_LEFT for part in row):
                kind = " and ".join(list(lists)[1:])
                raise InputError(f"There are not as many lists of {kind} as there are images.")
            return self._request(**dict(zip(lists, row, strict=True)), sentence=sentence)

        rows = zip_longest(*lists.values(), fillvalue=_NONE_LEFT)
        batch: list[_Request] = []
        # A generator may overwrite a frame or a file with the next, but our own photos stay.
        is_fixed = all(isinstance(x, Collection) for x in lists.values())
        ready = read_ahead(request, rows, lambda row: is_fixed or isinstance(row[0], Photo))
        for index, (_, result) in enumerate(ready):
            try:
                batch.append(result())
            except InputError as error:
                yield from self._run(batch)
                error.args = (f"images[{index}]: {error}",)
                raise
            if len(batch) == self._batch_size:
                yield from self._run(batch)
                batch = []
        if batch:
            yield from self._run(batch)

    def _request(
        self,
        image: AnyImage,
        boxes: AnyBoxes | None = None,
        names: AnyNames | None = None,
        sentence: bool = False,
    ) -> _Request:
        """Check what was given for one image, and cut the image into the views to run."""
        if isinstance(image, list | tuple | Iterator):
            raise InputError("This takes one image. For several, use predictor.each(images).")
        # A small given box is looked at in all its pixels.
        photo = as_photo(image, self._side) if boxes is None else as_photo(image)
        whole = Window(0, 0, *photo.size[::-1])
        if boxes is None:
            if names is not None:
                raise InputError("Names need boxes: give one name, or None, for each box.")
            windows = tile_windows(whole, self._tiles)
            return _Request([self._view(photo, x, sentence and x == whole) for x in windows], None)
        if captions_whole_images(self.cfg):
            raise InputError("This model captions whole images, so it takes no boxes.")
        given = as_xywh(boxes, *photo.size)
        wanted = as_names([None] * len(given) if names is None else names, len(given))
        for name in filter(None, wanted):
            self._require_name(name)
        margin, side = self.cfg.TEST.WINDOW_MARGIN, self.cfg.INPUT.MAX_SIZE_TEST
        groups = windows_for_boxes(given, whole, margin=margin, min_side=side)
        if sentence:
            groups = {whole: groups.pop(whole, []), **groups}
        views = []
        for window, rows in groups.items():
            view = self._view(photo, window, sentence and window == whole)
            # What lies far outside shows nothing, and pooling takes time by the box's size.
            sides = np.array([view["width"], view["height"]] * 2)
            corners = to_corners(given[rows] - window.offset).clip(-sides, 2 * sides)
            views.append(
                view | {"rows": rows, "corners": corners, "names": [wanted[x] for x in rows]}
            )
        return _Request(views, given)

    def _view(self, photo: Photo, window: Window, sentence: bool) -> _View:
        return self._mapper.map_photo(window.crop(photo)) | {"window": window, "sentence": sentence}

    @torch.inference_mode()
    def _run(self, requests: Sequence[_Request]) -> list[_Found]:
        alike = defaultdict(list)
        for view in (view for request in requests for view in request.views):
            alike["corners" in view, view["sentence"]].append(view)
        for views in alike.values():
            for start in range(0, len(views), self._batch_size):
                batch = views[start : start + self._batch_size]
                for view, found in zip(batch, self._run_views(batch), strict=True):
                    view["found"] = found
        blank = {"bbox": [], "score": 0.0, "caption": ""}
        blank |= {"name": ""} if self.cfg.MODEL.NAMES else {}
        return [_joined(request, blank) for request in requests]

    def _run_views(self, views: Sequence[_View]) -> list[_Found]:
        """Run views that all come with boxes or all without, and all ask for a sentence or none."""
        if self._onnx:
            # The graph could resize the original, but needs many times its memory for that.
            (view,) = views
            pixels = in_order(view["image"].permute(1, 2, 0).numpy(), self._mapper.channel_order)
            asked = pixels, view.get("corners"), view.get("names", ())
            size = view["height"], view["width"]
            return [_Found(*self._onnx.run(*asked, sentence=view["sentence"], original_size=size))]
        with self._precision():
            if isinstance(self.model, DenseCaptioner):
                given = [*map(_given_instances, views)] if "corners" in views[0] else None
                outputs = self.model.inference(views, given, sentences=views[0]["sentence"])
            else:
                outputs = self.model(views)
        return [_Found(output_records(output), output.get("caption")) for output in outputs]

    def _results(self, found: _Found) -> Results:
        if found.is_given:
            return found.records
        return [x for x in found.records if x.get("score", np.inf) >= self._threshold][
            : self._top_k
        ]

    def _description(self, found: _Found) -> Description:
        if captions_whole_images(self.cfg):
            return {"caption": found.records[0]["caption"], "keywords": [], "regions": []}
        sure = (x for x in found.records if x["score"] >= self.cfg.TEST.KEYWORD_SCORE)
        keywords = list(dict.fromkeys(filter(None, (x.get("name") for x in sure))))
        return {"caption": found.sentence, "keywords": keywords, "regions": self._results(found)}


def _given_instances(view: _View) -> Instances:
    boxes, names = Boxes(torch.from_numpy(view["corners"])), view["names"]
    fields = {"pred_names": Captions(names)} if any(names) else {}
    return Instances((view["height"], view["width"]), pred_boxes=boxes, **fields)


def _joined(request: _Request, blank: dict[str, Any]) -> _Found:
    """Return what the views of one image found, in that image's pixels."""
    views, given = request
    sentence = views[0]["found"].sentence if views else None
    if given is not None:
        by_row: dict[int, dict[str, Any]] = {}
        for view in views:
            by_row |= dict(zip(view["rows"], view["found"].records, strict=True))
        records = [by_row.get(row, blank) | {"bbox": box} for row, box in enumerate(given.tolist())]
        return _Found(records, sentence, is_given=True)
    if len(views) == 1:
        return _Found(views[0]["found"].records, sentence)
    found = {view["window"]: view["found"].records for view in views}
    return _Found(merge_tiles(found, views[0]["window"]), sentence)
