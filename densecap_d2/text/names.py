"""Finds the name in an English caption, and knows the kinds of word that may stand around it."""

import re
from collections.abc import Sequence


def _words(text: str) -> frozenset[str]:
    return frozenset(word.replace("_", " ") for word in text.split())


DETERMINERS = _words("a an the its his her their")
LINKS = _words(
    """on in of with at near next by behind under over above below for from to against around along
    beside inside outside between across and or but that which who is are was has have full down up
    into onto through off out towards toward atop underneath beneath as while past during among"""
)
COLOURS = _words("black white red blue green brown gray yellow orange pink purple silver gold tan")
BACKGROUNDS = _words(
    """wall floor ceiling sky ground road grass field street sidewalk water snow sand sea building
    pavement earth room carpet rug"""
)
PERSONS = _words(
    """person man woman boy girl child baby toddler teenager player skier surfer snowboarder
    skateboarder rider cyclist biker batter catcher umpire chef worker soldier officer climber hiker
    musician singer dancer runner swimmer athlete"""
)
# A colour before one of these words would be the colour of someone's skin.
HUMAN = PERSONS | _words(
    """people men women boys girls children babies players couple family crowd lady ladies guy guys
    kid kids adult adults male males female females gentleman teen teenagers youth student students
    pedestrian driver tourist mother father bride groom workers skiers surfers riders folks human
    skin complexion face faces hand hands arm arms"""
)
SKIN_COLOURS = _words("black white brown yellow red tan dark light pale fair olive colored")
RACES = _words(
    """african asian caucasian hispanic latino latina indian chinese japanese korean mexican arab
    arabic oriental ethnic aboriginal european american native eastern muslim jewish skinned
    skin tanned complexion"""
)
UNCOUNTED = _words(
    """grass water sand snow ground hair food dirt land ice broccoli rice bread people men women
    children ocean sea"""
)
_ADJECTIVES = COLOURS | _words(
    """large small big little tall long short young old older dark light bright pale clear cloudy
    golden wooden striped grassy snowy sandy rocky busy empty shiny stainless colorful several
    many few some two three four five one another other very"""
)
_PORTIONS = _words(
    """group herd flock bunch pair slice piece row pile stack set patch couple body lot crowd
    bouquet line variety"""
)
_PARTICIPLES = _words(
    """covered filled made mounted lined topped decorated dressed attached placed displayed
    surrounded located stacked perched painted"""
)
# A caption that ended on one of these words would be a stump.
_UNFINISHED = (
    DETERMINERS | LINKS | _ADJECTIVES | _PORTIONS | _PARTICIPLES
    | _words(
        """wearing holding carrying riding using looking throwing catching hitting swinging pulling
        pushing taking getting making having showing displaying featuring containing leaning going
        doing trying preparing performing cutting kicking watching petting sticking coming leading
        hanging facing chasing touching putting being front top middle center side back edge close
        plenty about each"""
    )
)  # fmt: skip
_NOUNS_IN_ING = _words("building ceiling painting railing awning clothing ring wing king swing")
_TWO_WORD_NAMES = _words(
    """traffic_light fire_hydrant stop_sign parking_meter baseball_bat baseball_glove tennis_racket
    wine_glass hot_dog potted_plant dining_table cell_phone teddy_bear hair_dryer sports_ball
    soccer_ball tennis_ball coffee_table office_chair trash_can palm_tree swimming_pool pool_table
    screen_door bulletin_board kitchen_island arcade_machine dirt_track street_sign street_light
    remote_control ice_cream french_fries living_room dining_room parking_lot tank_top polar_bear
    life_jacket bathing_suit cutting_board tennis_court clock_tower license_plate ski_lift
    washing_machine shopping_cart fire_truck school_bus toilet_paper ski_pole ski_poles"""
)


def is_verb(word: str) -> bool:
    """Return whether a word is a participle, such as "riding" or "parked"."""
    if word.endswith("ing"):
        return word not in _NOUNS_IN_ING
    return word in _PARTICIPLES or word in ("parked", "docked", "seated")


def may_end(word: str) -> bool:
    """Return whether a caption may end on this word."""
    return word not in _UNFINISHED or word == "light"


def may_name(word: str) -> bool:
    """Return whether a word may be part of a thing's name."""
    return may_end(word) or word in ("orange", "top")


def takes_an(word: str) -> bool:
    """Return whether "a" becomes "an" before this word."""
    return bool(re.match("(?!uni|us[ei]|ute|uri|eu|one$)[aeiou]|hour", word))


def takes_no_a(noun: str) -> bool:
    """Return whether a noun is a plural or is not counted, as "books" and "snow" are."""
    return noun in UNCOUNTED or (noun.endswith("s") and not noun.endswith(("ss", "us")))


def stem(word: str) -> str:
    """Return what a word shares with its plural."""
    return re.sub("e?s$|e$", "", word)


def name_span(words: Sequence[str]) -> slice:
    """Return where the name is: at "cell phone" in "a black cell phone on a table"."""
    stop = len(words)
    for index in range(1, len(words)):
        before, word = words[index - 1], words[index]
        is_to_come = (
            before in DETERMINERS | _ADJECTIVES | {"and", "of"}
            and (word == "and" or word not in LINKS)
        ) or (before in _PORTIONS and word == "of")
        if (word in LINKS or is_verb(word)) and not (is_to_come or _is_pair(words, index)):
            stop = index
            break
    return slice(stop - 2 if stop > 1 and _is_pair(words, stop - 2) else max(stop - 1, 0), stop)


def _is_pair(words: Sequence[str], index: int) -> bool:
    return " ".join(words[index : index + 2]) in _TWO_WORD_NAMES
