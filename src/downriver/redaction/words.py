"""The everyday words of errors and settings, which are known not to be anybody's name."""

import re
from functools import cache
from importlib.resources import files

_ENDING = re.compile(r"(?:s|es|d|ed|ing|ly|er|or|able)\Z")


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def is_common_word(word: str) -> bool:
    """Whether the word, in any letter case and with a regular ending, is in the list."""
    word, known = word.lower(), _common_words()
    if word in known or (word.endswith(("s", "d")) and len(word) > 3 and word[:-1] in known):
        return True
    stem = _ENDING.sub("", word)
    return len(stem) > 3 and stem != word and (stem in known or stem + "e" in known)


@cache
def _common_words() -> frozenset[str]:
    return word_set(files(__package__).joinpath("words.txt").read_text("utf-8"))
