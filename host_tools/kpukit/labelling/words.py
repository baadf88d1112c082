"""Reading `find`: the classes that a user wants, and the words that find each."""

import re
from collections.abc import Mapping, Sequence

from kpukit.core.errors import KpukitError
from kpukit.data.class_changes import checked_name, items_of, sides_of
from kpukit.data.formats.labelme import DOUBTFUL_MARK

# "cup, red ball", "rbc=red blood cell", a list of such, or {"cup": ["mug", "teacup"]}
Wanted = str | Sequence[str] | Mapping[str, str | Sequence[str]]
Words = dict[str, tuple[str, ...]]  # the phrases that find each class, by its name

MOST_PHRASES = 100
_EXAMPLE = 'Write it like "cup, red ball", or to give a class other words, "cup=mug or teacup".'
_BETWEEN_PHRASES = re.compile(r"[|+/]|\s+or\s+", re.IGNORECASE)
_WORD_BREAK = re.compile(r"[\s_]+|(?<=[a-z])(?=[A-Z][a-z])")
_ARTICLE = re.compile(r"^(?:an?|the) ")
_NOT_LETTERS = re.compile(r"[\s_-]+")
# The model scores these words far lower than it does "man" and "woman", for the same boxes.
_SYNONYMS = dict.fromkeys(("person", "people", "human", "pedestrian"), ("person", "man", "woman", "child"))
_QUOTES = "\"'“”‘’ "


def read_words(find: Wanted) -> Words:
    """Read the classes and their words. A class that is named twice has the words of both.

    Raises:
        KpukitError: If there is no class, an item is malformed, or its words are not English.
    """
    if isinstance(find, Mapping):
        items = [[name, phrases if isinstance(phrases, str) else "|".join(phrases)] for name, phrases in find.items()]
    else:
        items = [sides_of(item) for item in items_of(find)]

    words: Words = {}
    for sides in items:
        phrases = [phrase.strip(_QUOTES) for phrase in _BETWEEN_PHRASES.split(sides[-1])]
        if len(sides) > 2 or not all(sides) or not all(phrases):
            raise KpukitError(f"`find` has {'='.join(sides)!r:.80}, which cannot be read. {_EXAMPLE}")
        typed = checked_name(sides[0].strip(_QUOTES) if len(sides) == 2 else phrases[0], "find")
        if typed.endswith(DOUBTFUL_MARK):
            raise KpukitError(
                f"`find` has {typed!r}, but a question mark is how a doubtful box is named. Leave it out."
            )
        name = _same_class(typed, list(words)) or typed
        words[name] = tuple(dict.fromkeys([*words.get(name, ()), *map(_english, phrases)]))
    if not words:
        raise KpukitError(f"`find` names nothing to find. {_EXAMPLE}")
    if sum(map(len, words.values())) > MOST_PHRASES:
        raise KpukitError(f"`find` has over {MOST_PHRASES} words and phrases. Give fewer.")
    return words


def with_labelled_classes(words: Words, labels: Sequence[str], shown: Sequence[str]) -> Words:
    """Join the classes that were asked for with those that the data has already.

    Args:
        words: What `read_words` gave.
        labels: The data's classes. Each keeps its place and its spelling.
        shown: Those of them that have a box. Each must be looked for, or its other objects would become background.

    Returns:
        The words of them all. A class that was not asked for is looked for by its own name.
    """
    asked = {_same_class(name, labels) or name: phrases for name, phrases in words.items()}
    every = [name for name in labels if name in asked or name in shown] + [name for name in asked if name not in labels]
    return {name: asked.get(name, (_plain(name),)) for name in every}


def check_same_names(words: Words, shown: Sequence[str], new_names: Mapping[str, str]) -> None:
    """Make sure that one kind of thing is not about to become two classes, as "RBC" and "red blood cell" would.

    Args:
        words: What `read_words` gave.
        shown: The data's classes that have a box.
        new_names: The new name of each class that is kept.

    Raises:
        KpukitError: If the words have a class that the labels lack, and the labels have one that the words lack.
    """
    spellings = {name: _same_class(name, list(new_names)) for name in words}
    asked = {new_names[spelling]: words[name] for name, spelling in spellings.items() if spelling}
    labelled = {new_names[name]: name for name in shown if name in new_names}
    new = [name for name in asked if name not in labelled]
    unasked = [labelled[name] for name in labelled if name not in asked]
    if new and unasked:
        raise KpukitError(
            f"The labels have {', '.join(unasked)}, but `find` has {', '.join(new)} instead. Put each label's name "
            f'before its words, as in "{unasked[0]}=its words". If they are different things, name them all.'
        )


def with_synonyms(phrases: Sequence[str]) -> list[str]:
    """Some phrases, and any others that the model needs to find the same things."""
    return list(dict.fromkeys(synonym for phrase in phrases for synonym in (phrase, *_SYNONYMS.get(phrase, ()))))


def with_new_classes(words: Words, new_names: Mapping[str, str]) -> Words:
    """The words after classes are renamed, merged and dropped, as `ClassChanges.new_names` gave."""
    renamed: Words = {}
    for old, new in new_names.items():
        renamed[new] = (*renamed.get(new, ()), *words[old])
    return renamed


def _same_class(name: str, names: Sequence[str]) -> str | None:
    """The one of some names that is this one, or else differs from it only in letter case and spacing."""
    if name in names:
        return name
    letters = _NOT_LETTERS.sub("", name.casefold())
    return next((other for other in names if _NOT_LETTERS.sub("", other.casefold()) == letters), None)


def _plain(phrase: str) -> str:
    """Such as "red ball", from red_ball, RedBall or "a red ball"."""
    return _ARTICLE.sub("", _WORD_BREAK.sub(" ", phrase).lower())


def _english(phrase: str) -> str:
    if not re.search("[A-Za-z0-9]", phrase):
        raise KpukitError(
            f"The labelling model knows only English, and `find` has {phrase!r:.80}. To keep that as the class's "
            f'name, put English words after it, such as "{phrase:.40}=cup".'
        )
    return _plain(checked_name(phrase, "find"))
