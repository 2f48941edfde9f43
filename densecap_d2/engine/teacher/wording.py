"""Turns the teacher's answers and people's phrases into short labels of one style."""

import re
from collections.abc import Sequence
from itertools import takewhile

from ...text import names, normalize
from .vision_language import QUALITIES, Answer

MAX_WORDS = 10
MAX_SENTENCE_WORDS = 12
_MIN_PROBABILITY = 0.2  # The words that the teacher invents are mostly less likely than this.
_MIN_FIRST_QUALITY, _MIN_SECOND_COLOUR = 0.35, 0.5
_POSTURES = {"sitting", "standing", "resting", "lying", "parking"}  # They lead up to a place.

# From any of these words on, a caption reads a sign, speculates, or speaks of the photograph.
_ENDINGS = re.compile(
    r"\b(that|which|who|where|while|whilst|as|when|but|or|says?|reads?|words?|numbers?|letters?"
    r"|written|text|image|photo|photograph|scene|visible|shown|shows|seen|being|possibly|camera"
    r"|left|right|no|not|is an?|is the|color|\w*\d\w*)\b"
)
# These words are a matter of taste, or say nothing.
_EMPTY = re.compile(
    r"\b(very|beautiful|elegant|modern|inviting|majestic|fancy|nice|pretty|cute|cozy|delicious"
    r"|simple|sleek|stylish|luxurious|minimalist|vibrant|fake|single|colou?red|well|lovely) "
)
_POINTING = {"this", "these", "there", "here", "it", "he", "she", "they", "him", "them", "someone"}
_POINTING |= {"part", "edge", "section", "side", "view"}
_NO_THING = {"something", "object", "objects", "thing", "things", "item", "items", "background"}
_SAME_WORD = {
    **{"an": "a", "grey": "gray", "guy": "man", "lady": "woman", "kid": "child"},
    **{"kids": "children", "guys": "men", "ladies": "women", "one": "a", "another": "a"},
    **{"plane": "airplane", "aeroplane": "airplane", "jetliner": "airplane", "sofa": "couch"},
    **{"tv": "television", "fridge": "refrigerator", "motorbike": "motorcycle"},
    **{"racquet": "racket", "doughnut": "donut", "cellphone": "cell phone"},
    **{"smartphone": "cell phone", "stoplight": "traffic light", "tshirt": "shirt"},
    **{"windowpane": "window", "earth": "ground", "ashcan": "trash can", "minibike": "motorcycle"},
    **{"tvmonitor": "television", "diningtable": "dining table", "pottedplant": "potted plant"},
    **{"television receiver": "television", "chest of drawers": "dresser", "plaything": "toy"},
    **{"signboard": "sign", "hair drier": "hair dryer", "sports ball": "ball", "sconce": "lamp"},
    **{"crt screen": "screen", "swivel chair": "office chair", "palm": "palm tree", "sea": "ocean"},
    **{"streetlight": "street light", "stairway": "stairs", "apparel": "clothes"},
}
_VERBS = """sit:sitting stand:standing ride:riding hold:holding wear:wearing walk:walking lay:lying
    run:running play:playing jump:jumping look:looking eat:eating flie:flying lie:lying rest:resting
    hang:hanging drive:driving graze:grazing swim:swimming climb:climbing throw:throwing
    catche:catching carrie:carrying smile:smiling pose:posing lean:leaning sleep:sleeping
    leap:leaping perform:performing travel:traveling float:floating ha:with"""
_PARTICIPLE = {f"{verb}s": form for verb, form in (pair.split(":") for pair in _VERBS.split())}
# The teacher may call a labelled thing by one of these more exact names.
_KINDS = {
    "person": " ".join(names.PERSONS),
    "dog": "puppy",
    "cat": "kitten",
    "car": "suv van taxi sedan",
    "boat": "ship sailboat canoe kayak",
    "bird": "duck seagull pigeon parrot goose swan owl eagle",
    "cow": "bull calf",
    "sheep": "lamb",
    "cup": "mug",
    "handbag": "purse bag",
    "sandwich": "burger",
    "road": "street",
    "sea": "ocean",
    "plant": "bush",
    "bicycle": "bike",
}


def sure_text(answer: Answer) -> str:
    """Return the teacher's answer up to the first detail that it is unsure of."""
    words: list[str] = ["a"]
    chances = [1.0]
    is_finished = False
    for token, chance in answer:
        if is_finished := "." in token:
            break
        if token.startswith(" "):
            words.append("")
            chances.append(1.0)
        words[-1] += token.strip().lower()
        chances[-1] = min(chances[-1], chance)
    plain = [_PARTICIPLE.get(word, word.strip(",")) for word in words]
    name = names.name_span(plain)
    stop = len(words) if is_finished else len(words) - 1
    for index in reversed(range(name.stop, len(words))):
        is_small = plain[index] in names.LINKS | names.DETERMINERS
        if chances[index] < _MIN_PROBABILITY and not is_small:
            stop = index
    if stop < len(words):
        words = _whole_parts(words, stop)
        if len(words) > name.stop and _PARTICIPLE.get(words[-1], words[-1]) in _POSTURES:
            words = _trimmed(words[:-1])
    # The teacher is made to begin with a colour or a material, even where it sees none.
    if name.start > 1 and plain[1] in names.COLOURS | set(QUALITIES):
        if name.start == 4 and plain[2] == "and" and chances[3] < _MIN_SECOND_COLOUR:
            del words[2:4]
        if chances[1] < _MIN_FIRST_QUALITY:
            del words[1 : 4 if words[2:3] == ["and"] else 2]
    return " ".join(words)


def region_label(text: str) -> str:
    """Return a phrase as "a brown dog running on the grass", or "" if it describes no thing."""
    words = _plain_words(re.sub(r"(?<=\w{5}), .*", "", text))
    if not words or words[0] in _POINTING:
        return ""
    words = [words[0], *(_PARTICIPLE.get(word, word) for word in words[1:])]
    words = _shortened([word for word in words if word not in ("is", "are")], MAX_WORDS - 1)
    words = words[1:] if words and words[0] in names.DETERMINERS else words
    if not words or words[0] in names.LINKS:
        return ""
    span = names.name_span(words)
    head = words[span][-1]
    if head in _NO_THING or not names.may_name(head):
        return ""
    if "of" in words[: span.start] or not names.takes_no_a(head):
        return " ".join(words if words[0] in ("two", "three") else ["a", *words])
    return " ".join(words if span.start else ["the", *words])


def plain_name(label: str) -> str:
    """Return the name that captions use for a class: "window" for "windowpane, window"."""
    first = normalize(label.partition(",")[0].replace("_", " "))
    return _SAME_WORD.get(first, first)


def named_label(text: str, name: str) -> str:
    """Return the label of a thing with this name: the bare name, if `text` is about another."""
    words = region_label(text).split()
    said = words[span := names.name_span(words)]
    wanted = {name.rpartition(" ")[2], *_KINDS.get(name, "").split()}
    is_group = (
        "of" in words[: span.start] and not name.endswith("s") and name not in names.UNCOUNTED
    )
    if not said or said[-1] not in wanted or is_group:
        return name
    return without_filler(" ".join(words))


def lengthened(phrase: str, sentences: Sequence[str]) -> list[str]:
    """Return a phrase's labels: each sentence that begins with it, or else the phrase alone.

    Only a sentence's subject is sure to be what its other words are about.
    """
    start, longer = normalize(phrase).split(), []
    for words in (normalize(sentence).split() for sentence in sentences):
        rest = words[len(start) :]
        if words[: len(start)] == start and rest and rest[0] != "and" and _starts_part(rest[0]):
            longer.append(region_label(" ".join(words)))
    return [*dict.fromkeys(without_filler(x) for x in longer or [region_label(phrase)] if x)]


def without_filler(label: str) -> str:
    """Return "dog" for "a dog", which then teaches the name and not that captions are short."""
    words = label.split()
    span = names.name_span(words)
    is_bare = span.stop == len(words) and set(words[: span.start]) <= names.DETERMINERS
    return " ".join(words[span]) if is_bare else label


def sentence_label(text: str) -> str:
    """Return a whole photograph's sentence, cut to a length that the model writes."""
    return " ".join(_shortened(_plain_words(text), MAX_SENTENCE_WORDS))


def _plain_words(text: str) -> list[str]:
    """Return the words that describe what is seen, with none for anyone's race or skin colour."""
    text, quote, _ = text.lower().replace("t-shirt", "shirt").replace("-", " ").partition('"')
    text = _EMPTY.sub("", normalize(re.sub(r"\b(black and white )?(photo|image) of ", "", text)))
    words = " ".join(_SAME_WORD.get(word, word) for word in text.split()).split()
    if ending := _ENDINGS.search(" ".join(words)):
        cut = len(ending.string[: ending.start()].split())
        starts_clause = words[cut] in names.LINKS | {"where", "whilst", "when"}
        words = _trimmed(words[:cut]) if starts_clause else _whole_parts(words, cut)
    elif quote:
        words = _whole_parts(words, len(words))
    kept: list[str] = []
    for index, word in enumerate(words):
        phrase = takewhile(lambda x: x == "and" or not _starts_part(x), words[index + 1 :])
        is_skin = word in names.SKIN_COLOURS and not names.HUMAN.isdisjoint(phrase)
        if word in ("skin", "complexion"):
            return _whole_parts(kept, len(kept))
        if not (is_skin or word in names.RACES):
            kept.append(word)
    return re.sub(r"\b(a|the) and\b", r"\1", " ".join(kept)).split()


def _shortened(words: Sequence[str], length: int) -> list[str]:
    return _whole_parts(words, length) if len(words) > length else _trimmed(words)


def _whole_parts(words: Sequence[str], stop: int) -> list[str]:
    """Return the words before the part, such as "in a red hat", that holds the word at `stop`."""
    starts = [i for i, word in enumerate(words[: stop + 1]) if _starts_part(word)]
    return _trimmed(words[: max(starts, default=0)])


def _trimmed(words: Sequence[str]) -> list[str]:
    kept, name = list(words), names.name_span(words)
    while len(kept) > name.stop and not names.may_end(kept[-1]):
        kept.pop()
    return kept


def _starts_part(word: str) -> bool:
    return word in names.LINKS or word in _PARTICIPLE or names.is_verb(word)
