"""Errors that tell the operator what happened and what to do about it."""

from collections.abc import Iterable
from difflib import get_close_matches


class FedwardError(Exception):
    """A run or a check failed."""

    exit_code = 1

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}"


class InputError(FedwardError):
    """The user's arguments or files cannot be used."""

    exit_code = 2


def explained(error: Exception, os_remedy: str, how_to_report: str) -> FedwardError:
    """Any error as a cause and a remedy."""
    if isinstance(error, FedwardError):
        return error
    if isinstance(error, OSError):
        return FedwardError(str(error), os_remedy)
    cause = f"{type(error).__name__}: {error}"
    return FedwardError(cause, f"This is a fault in fedward. {how_to_report}")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the nearest choice, with a leading space, or nothing."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
