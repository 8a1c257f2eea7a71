"""Reads the value of one cell: a number, a box, a split, a view, a side or a date."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime

from fedward_client.data.decoded import Box
from fedward_client.data.labels.layout import CORNERS
from fedward_client.data.labels.site_file import Finding
from fedward_client.data.labels.vocabulary import BadRow, fold, squeezed
from fedward_core.study.splits import Split

_NO_VALUE = ("", "na", "n/a", "nan", "null", "none", "-", "?", "unknown")
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_SPLITS = {
    Split.TRAIN: "tr|train|training",
    Split.VALIDATION: "val|valid|validate|validation|dev|tune|tuning",
    Split.CALIBRATION: "cal|calib|calibrate|calibration",
    Split.TEST: "ts|test|testing|holdout|heldout",
}
_SIDES = {"L": "l|lt|left|os|le|左|左眼|左侧", "R": "r|rt|right|od|re|右|右眼|右侧"}
_PHASES = {"ED": "ed|(end)?diastol(e|ic)", "ES": "es|(end)?systol(e|ic)"}
_VIEWS = {
    f"{digit}CH": f"(a|ap|apical)?({digit}|{word})(c|ch|chambers?)(view)?"
    for digit, word in ((2, "two"), (3, "three"), (4, "four"))
}
USUAL_FINDINGS: dict[str, Finding] = {
    **dict.fromkeys(("1", "yes", "y", "true", "x", "+", "present", "positive"), "present"),
    **dict.fromkeys(("0", "no", "n", "false", "absent", "negative"), "absent"),
}
_YEAR_LAST = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4})\b")


def is_blank(text: str) -> bool:
    return fold(text) in _NO_VALUE


def refuse_lost_digits(identifier: str) -> None:
    if _ROUNDED_NUMBER.fullmatch(identifier):
        raise BadRow(
            f"the id '{identifier}' was rounded by a spreadsheet, and its digits are lost",
            "Format the column as Text, and copy the ids in again from their source.",
        )
    if _SPREADSHEET_ERROR.fullmatch(identifier):
        raise BadRow(f"'{identifier}' is a formula's error, not an id", "Fill in the id.")


def number(column: str, text: str) -> float | None:
    if is_blank(text):
        return None
    # `1,234` could be either of two numbers; `12,5` can only be one.
    if re.fullmatch(r"-?\d{1,9}(\.\d+|,(\d{1,2}|\d{4,}))?(e[+-]?\d{1,2})?", fold(text)):
        return float(fold(text).replace(",", "."))
    raise BadRow(f"{column} '{text[:40]}' is not a plain number", "Write it like 1234 or 12.5.")


def frame(text: str) -> int | None:
    found = number("frame", text)
    if found is not None and (found < 0 or found % 1):
        raise BadRow(f"frame '{text}' is not a whole number", "Frames count from 0.")
    return None if found is None else int(found)


def box(texts: list[str]) -> Box | None:
    numbers = [number(corner, text) for corner, text in zip(CORNERS, texts, strict=True)]
    given = [each for each in numbers if each is not None]
    if not given:
        return None
    if len(given) < 4 or given[0] >= given[2] or given[1] >= given[3]:
        raise BadRow(
            f"the box ({', '.join(texts)}) is incomplete or has no area",
            "Give all of x0, y0, x1 and y1, with x0 below x1 and y0 below y1, or none of them.",
        )
    return Box(*given)


def finding_key(text: str) -> str:
    """One spelling for `-1`, `-1.0` and NumPy's `-1.0e+00`, and `blank` for an empty cell."""
    return re.sub(r"(?<=\d)([.,]0+)?(e\+00)?$", "", fold(text)) or "blank"


def maps_blank(meanings: Mapping[str, Finding]) -> bool:
    return "blank" in map(finding_key, meanings)


def finding(title: str, text: str, meanings: Mapping[str, Finding]) -> Finding:
    """A cell in the column of one class. Neither a blank nor a doubt is ever guessed at."""
    key = finding_key(text)
    known = USUAL_FINDINGS | {finding_key(word): meaning for word, meaning in meanings.items()}
    if key not in known:
        raise BadRow(
            f"its '{title}' is {key[:40]}, which could mean present or absent",
            "Say which under 'findings' in the site file: present, absent or unlabelled.",
        )
    return known[key]


def split_named(text: str) -> Split | None:
    """The split that a cell or a folder's name spells, as in `VAL` or `training_set`."""
    word = re.sub(r"(set|data|images|imgs|split)$", "", squeezed(text))
    return next((split for split, usual in _SPLITS.items() if re.fullmatch(usual, word)), None)


def split(text: str) -> Split | None:
    found = split_named(text)
    if found or is_blank(text):
        return found
    raise BadRow(
        f"unknown split {text[:40]!r}",
        "Write train, validation, calibration or test. If the column means something else, put "
        "`split: ''` under 'columns' in the site file.",
    )


def side(text: str) -> str:
    """`L`, `R`, or nothing for both sides or none."""
    return _spelt(_SIDES, text)


def phase(text: str) -> str:
    return _spelt(_PHASES, text) or text


def view(text: str) -> str:
    return _spelt(_VIEWS, text) or text


def _spelt(spellings: dict[str, str], text: str) -> str:
    word = text and squeezed(text)
    return word and next((name for name, each in spellings.items() if re.fullmatch(each, word)), "")


def iso_date(text: str) -> date | None:
    """A date with its year first, as DICOM and most databases write it. A time may follow."""
    parts = re.match(r"(\d{4})(\d\d)(\d\d)", text) or re.match(
        r"(\d{4})[./年-](\d\d?)[./月-](\d\d?)(?!\d)", text
    )
    with suppress(ValueError):
        return date(*map(int, parts.groups())) if parts else None
    return None


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """For a column of dates that end in the year. None if its values do not settle it."""
    found = [parts for text in texts if (parts := _YEAR_LAST.match(text))]
    day_first = any(int(parts[1]) > 12 or parts[2] == "." for parts in found)
    month_first = any(int(parts[3]) > 12 for parts in found)
    return None if day_first == month_first else day_first


def day(text: str, day_first: bool | None) -> date | None:
    if is_blank(text):
        return None
    if found := iso_date(text):
        return found
    remedy = "Write dates like 2026-01-31."
    with suppress(ValueError):
        if parts := _YEAR_LAST.match(text):
            first, second, year = int(parts[1]), int(parts[3]), int(parts[4])
            if day_first is None and first != second:
                raise BadRow(f"the date '{text}' could have its day or its month first", remedy)
            return date(year, second, first) if day_first else date(year, first, second)
    for form in ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"):
        with suppress(ValueError):
            return datetime.strptime(re.sub(r"[\s,./-]+", " ", text), form).date()
    raise BadRow(f"{text[:40]!r} is not a date", remedy)
