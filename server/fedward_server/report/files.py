"""Where a study's report lies. This module is light to import."""

from pathlib import Path

REPORT_FILE = "report.html"
PAPER_FOLDER = "paper"


def report_path(home: Path, study_id: str) -> Path:
    """In a coordinator's home. The folder for a paper lies beside it."""
    return home / "studies" / study_id / REPORT_FILE
