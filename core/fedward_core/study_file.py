"""Reads the study file that a coordinator writes."""

from pathlib import Path

from fedward_core.study import Study
from fedward_core.yaml_file import read_yaml


def read_study(path: Path) -> Study:
    study = read_yaml(path, Study, "study file")
    if isinstance(study.pretrained, str):
        weights = path.parent / Path(study.pretrained).expanduser()
        return study.model_copy(update={"pretrained": str(weights.resolve())})
    return study
