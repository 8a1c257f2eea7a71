"""Reads the study file that a coordinator writes."""

from pathlib import Path

from pydantic import field_validator

from fedward_core import plugins
from fedward_core.study import STRATEGIES, Study
from fedward_core.yaml_file import read_yaml


class _StudyFile(Study):
    """Stricter than a study in a release, which must open where its plug-in is not installed."""

    @field_validator("strategy")
    @classmethod
    def _installed(cls, name: str) -> str:
        if name not in STRATEGIES and name not in (added := plugins.installed("strategies")):
            known = [*STRATEGIES, *added]
            raise ValueError(f"write one of {', '.join(known)}, or install its plug-in")
        return name


def read_study(path: Path) -> Study:
    fields = dict(read_yaml(path, _StudyFile, "study file"))
    if isinstance(fields["pretrained"], str):
        weights = path.parent / Path(fields["pretrained"]).expanduser()
        fields["pretrained"] = str(weights.resolve())
    return Study(**fields)
