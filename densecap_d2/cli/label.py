"""Give photographs boxes, captions and sentences to train on, by a teacher that looks."""

import argparse
import os
from functools import cache

from ..data import CaptionMapper
from ..data.media.sources import find_sources
from ..engine.inference.predictor import CaptionPredictor
from ..engine.teacher import phrases
from ..engine.teacher.answers import Examiner
from ..engine.teacher.boxes import BoxFinder, NamedBox, read_labelled
from ..engine.teacher.labelling import Record, people_records, teacher_records, write_labels
from ..engine.training.prepare import cache_trunk_features
from ..errors import InputError
from ..modeling import DenseCaptioner
from ..modeling.general import PhraseBank
from ..modeling.text_tower import TextTower
from ..storage.files import digest
from ..storage.hub import revision_of
from ..storage.outputs import locked, require_replaceable, write_output
from .common import start_logging

_SENTENCES_SHARE = 0.25  # Sentences fill this share of the phrase memory.


def run(args: argparse.Namespace) -> int:
    start_logging(quiet=True)
    if not (args.inputs or args.objects or args.described):
        raise InputError("Give photographs to label: as INPUT, with --objects or with --described.")
    labels, bank = args.output / "regions.json", args.output / "phrases.safetensors"
    outputs = [labels, bank] if args.phrases or args.sentences else [labels]
    given = [name for name, _ in args.objects + args.described]
    require_replaceable(outputs, "label", inputs=[*given, args.phrases, args.sentences])
    sources = find_sources(args.inputs, videos=False) if args.inputs else []
    photographs: dict[str, list[NamedBox]] = {os.path.abspath(x.path): [] for x in sources}
    for file, images in args.objects:
        for path, boxes in read_labelled(file, images):
            photographs.setdefault(os.path.abspath(path), []).extend(boxes)
    records = list(people_records(args.described))

    predictor = CaptionPredictor(args.model, device=args.device, trunk=args.trunk)
    if not predictor.cfg.MODEL.PHRASE_MEMORY.ENABLED:
        raise InputError("Labelling needs a --model with a phrase memory, such as general.")
    texts = _texts(args, predictor.cfg.MODEL.PHRASE_MEMORY.CAPACITY)
    cache_trunk_features(predictor.model)  # Training will find them there.
    models = [(name, revision_of(name)) for name in (args.teacher, args.detector)]
    examiner = Examiner(
        BoxFinder(predictor, args.detector),
        args.output / "answers" / digest([models, predictor._digest, args.captions]),
        teacher=args.teacher,
        device=predictor.cfg.MODEL.DEVICE,
        captions=args.captions,
    )
    failures: list[str] = []
    with locked(args.output):
        records += teacher_records(examiner, photographs, failures)
        write_labels(labels, records)
        if texts:
            with write_output(bank, "label") as stream:
                stream.write(_bank(args, predictor, texts, records).to_bytes())
    print(*outputs, sep="\n")
    return 1 if failures else 0


def _texts(args: argparse.Namespace, capacity: int) -> list[str]:
    texts: list[str] = []
    for name, is_whole in ((args.sentences, True), (args.phrases, False)):
        limit = int(_SENTENCES_SHARE * capacity) if is_whole else capacity - len(texts)
        if name:
            found = phrases.read_phrases(name)
            texts += phrases.select_phrases(
                found, sentences=is_whole, min_count=args.min_count, limit=limit
            )
    return texts


def _bank(
    args: argparse.Namespace, predictor: CaptionPredictor, texts: list[str], records: list[Record]
) -> PhraseBank:
    cfg, model = predictor.cfg, predictor.model
    assert isinstance(model, DenseCaptioner)
    source = cfg.MODEL.PHRASE_MEMORY.TEXT_TOWER
    tower = cache(lambda: TextTower(source, cfg.MODEL.DEVICE))
    folder = args.output / "phrase_vectors" / digest([source, revision_of(source)])
    vectors = phrases.embed_phrases(texts, lambda batch: tower()(batch), folder)
    labelled = [record for record in records if record["regions"]]
    mean = phrases.mean_region(model, CaptionMapper(cfg, is_train=False), labelled)
    return PhraseBank(texts, vectors, mean)
