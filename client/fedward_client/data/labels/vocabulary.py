"""Turns the words in a label cell or a folder's name into the study's classes."""

import operator
import re
import unicodedata
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain

from fedward_core.errors import InputError, did_you_mean
from fedward_core.study.config import NO_FINDING, Study

ClassIndices = tuple[int, ...] | None
"""Indices into the study's classes. None is unlabelled; () is every class absent."""
UNLABELLED = ("unlabelled", "unlabeled")
NO_STORED_VALUE = "#FORMULA!"
"""Stands for a workbook's formula that no program has worked out, which is not a blank."""

_NUMBER = r"-?\d{1,9}(?:\.\d+|,\d\d?(?!\d)|,\d{4,})?"
_COMPARISONS = {
    **dict.fromkeys(("<=", "≤", "at most"), operator.le),
    **dict.fromkeys((">=", "≥", "at least"), operator.ge),
    **dict.fromkeys(("<", "below", "under"), operator.lt),
    **dict.fromkeys((">", "above", "over"), operator.gt),
}


class BadRow(Exception):
    """A row, or a class folder, that cannot be used."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason, remedy)
        self.reason = reason
        self.remedy = remedy


def refuse_formula(cell: str) -> None:
    if cell == NO_STORED_VALUE:
        raise BadRow(
            "a cell holds a formula whose value was never stored",
            "Open the workbook in a spreadsheet program and save it again.",
        )


def fold(text: str) -> str:
    """The same for spellings that differ only in case, width, spacing or underscores."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", text)).strip().casefold()


def squeezed(text: str) -> str:
    """Like `fold`, and without spaces or punctuation: for titles and keywords."""
    return re.sub(r"[ .#-]", "", fold(text))


def encoding_hint(text: str) -> str:
    """A sentence with a leading space, where the text may have been decoded wrongly."""
    if not re.search("[\x80-\xff]{2}", text):
        return ""
    return " If the letters are garbled, save as CSV UTF-8, or give 'encoding' in the site file."


def _as_number(word: str) -> float | None:
    plain = re.fullmatch(rf"({_NUMBER}(?:e[+-]?\d\d?)?) ?%?", fold(word))
    return float(plain[1].replace(",", ".")) if plain else None


def _range_of(word: str) -> Callable[[float], bool] | None:
    """The test that a key such as `<= 40`, `40 to 50` or `> 40, < 50` stands for."""
    text = fold(word)
    if ends := re.fullmatch(rf"({_NUMBER}) ?(?:to|\.\.) ?({_NUMBER})", text):
        text = f">= {ends[1]} <= {ends[2]}"
    bound = rf"({'|'.join(_COMPARISONS)}) ?({_NUMBER})"
    if not re.fullmatch(rf"{bound}((,| and)? ?{bound})?", text):
        return None
    bounds = [(_COMPARISONS[a], float(b.replace(",", "."))) for a, b in re.findall(bound, text)]
    return lambda value: all(compare(value, limit) for compare, limit in bounds)


class Vocabulary:
    """The study's classes, and the site's own words, ranges and patterns for them."""

    def __init__(self, study: Study, site_words: Mapping[str, str]) -> None:
        self.study = study
        self.multi_label = study.multi_label
        self._meanings: dict[str, ClassIndices] = dict.fromkeys(("", *UNLABELLED))
        if study.multi_label:
            self._meanings |= dict.fromkeys(NO_FINDING, ())
        self._meanings |= {fold(name): (index,) for index, name in enumerate(study.classes)}
        self._ranges: list[tuple[Callable[[float], bool], ClassIndices]] = []
        self._patterns: list[tuple[str, ClassIndices]] = []
        self.site_words: dict[str, ClassIndices] = {}
        """As the site file writes them."""
        own: dict[str, ClassIndices] = {}
        for word, target in site_words.items():
            try:
                meaning = self.labels(target)
            except BadRow as error:
                raise InputError(
                    f"The site file maps '{word}' to an {error.reason}.",
                    "Under 'labels', write your word first and the study's class second.",
                ) from error
            if not fold(word) or own.setdefault(fold(word), meaning) != meaning:
                raise InputError(
                    f"The site file cannot map '{word}' to '{target}': a blank label always means "
                    "unlabelled, and a word has one meaning whatever its case.",
                    "Take that line out of 'labels'.",
                )
            self.site_words[word] = meaning
        self._meanings |= own
        for word, meaning in own.items():
            if within := _range_of(word):
                self._ranges.append((within, meaning))
            elif "*" in word:
                self._patterns.append((word, meaning))
        # One spreadsheet writes 1.0 where another writes 1.
        for word, meaning in self._meanings.items():
            if (number := _as_number(word)) is not None:
                self._ranges.append((partial(operator.eq, number), meaning))

    def knows(self, word: str) -> bool:
        return fold(word) in self._meanings

    def labels(self, cell: str) -> ClassIndices:
        words = [word for word in cell.replace("\uff5c", "|").split("|") if word.strip()]
        meanings = [self._meaning(word.strip()) for word in words]
        found = sorted({index for meaning in meanings for index in meaning or ()})
        if all(meaning is None for meaning in meanings):
            return None
        if None in meanings or (found and () in meanings):
            raise BadRow(f"label '{cell}' contradicts itself", "Keep the part that is true.")
        if len(found) > 1 and not self.study.multi_label:
            raise BadRow(f"label '{cell}' has several classes", "This study takes one a row.")
        return tuple(found)

    def name(self, labels: ClassIndices) -> str:
        if labels is None:
            return "unlabelled"
        nothing = {"segmentation": "an empty mask", "regression": "labelled"}
        names = "|".join(self.study.classes[index] for index in labels)
        return names or nothing.get(self.study.task, "No Finding")

    def _meaning(self, word: str) -> ClassIndices:
        if self.knows(word):
            return self._meanings[fold(word)]
        value = _as_number(word)
        ranges = {m for within, m in self._ranges if value is not None and within(value)}
        if len(ranges) > 1:
            raise BadRow(
                f"the value {word} is in the ranges of two classes",
                "Under 'labels' in the site file, make the ranges meet without overlapping.",
            )
        patterns = (m for pattern, m in self._patterns if fnmatchcase(fold(word), pattern))
        for meaning in chain(ranges, patterns):
            return meaning
        classes = self.study.classes
        joining = " Join several with a vertical bar." if self.study.multi_label else ""
        raise BadRow(
            f"unknown class {word[:100]!r} (the study's classes are {', '.join(classes)})",
            "Correct the word, or map it under 'labels' in the site file."
            f"{joining}{encoding_hint(word)}{did_you_mean(word[:100], classes)}",
        )
