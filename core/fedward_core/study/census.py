"""The result of a census: how many patients a federation has, and what they allow it to promise."""

from typing import Literal

from fedward_core.records import Record

CENSUS_FILE = "census.json"
"""In the study's folder, at the coordinator and at each site, once the census has ended."""


class CensusRow(Record):
    """One class, or one side of the clinical question. A count under ten is withheld as None."""

    group: str
    patients: int | None
    calibrating: int | None
    testing: int | None
    target: float | None = None
    """The share of these patients whose true answer the study wants to keep."""
    needed: int | None = None
    """How many must calibrate for that target."""
    highest: float | None = None
    """The highest target that the calibration patients allow."""
    provable: float | None = None
    """The lower end of the test's 95% interval, if the model just meets the target."""


class Census(Record):
    """A federation's patients by class. The counts carry noise, and are rounded down."""

    format: Literal[1] = 1
    rows: tuple[CensusRow, ...]
    noise: float
    """The standard deviation of each count."""
