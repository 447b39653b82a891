"""Finds phrases in text after Unicode, case and whitespace folding, in linear time."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

# Text is folded a window at a time, so that memory stays flat and other threads get their turn.
_WINDOW_CHARACTERS = 2**16
_REMEMBERED_CHARACTERS = 2**16
# Scripts that put no spaces between words, so that each character must count as a word.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_JSON_ESCAPE = re.compile(r"\\{1,4}(?:u([0-9a-fA-F]{4})|[nrt])")


class _Folding(dict[int, str]):
    """A table for `str.translate`, filled in as characters are met."""

    def __missing__(self, code: int) -> str:
        plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
        folded = "".join(map(_fold_character, plain))
        if len(self) < _REMEMBERED_CHARACTERS:
            self[code] = folded
        return folded


def _fold_character(character: str) -> str:
    category = unicodedata.category(character)
    if category in ("Mn", "Cf"):  # accents, and what takes no room: soft hyphens, joiners
        return ""
    if category in ("Pd", "Pc", "Cc") or character.isspace():
        return " "
    if category[0] in "LNM" and not unicodedata.name(character, "").startswith(_UNSPACED):
        return character
    return " ' " if character in "’ʼ" else f" {character} "


_FOLDING = _Folding()


def fold(text: str) -> str:
    return " ".join(text.translate(_FOLDING).split())


class Phrases:
    def __init__(self, phrases: Iterable[str], whole_words: bool) -> None:
        edge = " " if whole_words else ""
        self._whole_words = whole_words
        self._needles = {f"{edge}{fold(phrase)}{edge}": phrase for phrase in phrases}
        self._words = {needle: frozenset(needle.split()) for needle in self._needles}
        self._overlap = max(map(len, self._needles), default=0)

    def first_in(self, texts: Iterable[str]) -> str | None:
        """The phrase, as it was given, that one of the texts holds."""
        if not self._needles:
            return None
        # Joined, many short texts cost no more than one long one. No phrase spans this mark.
        text = " \N{REPLACEMENT CHARACTER} ".join(filter(None, texts))
        for version in {text: None, _unescaped(text): None}:
            for window, words in self._windows(version):
                for needle, phrase in self._needles.items():
                    if (not self._whole_words or self._words[needle] <= words) and needle in window:
                        return phrase
        return None

    def _windows(self, text: str) -> Iterator[tuple[str, set[str]]]:
        carried = " "
        for start in range(0, len(text), _WINDOW_CHARACTERS):
            end = start + _WINDOW_CHARACTERS
            piece = carried + text[start:end].translate(_FOLDING) + (" " * (end >= len(text)))
            words = piece.split()
            window = " " * piece.startswith(" ") + " ".join(words) + " " * piece.endswith(" ")
            yield window, set(words)
            carried = window[-self._overlap :]


def _unescaped(text: str) -> str:
    """Tool arguments and results are often JSON, where a space or an accent may be an escape."""
    return _JSON_ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
