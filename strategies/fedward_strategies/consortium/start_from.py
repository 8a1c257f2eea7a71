"""Reads `start_from` in a study file, whose other keys then default to the release's."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fedward_core.errors import InputError
from fedward_core.files import typed_path
from fedward_core.study.config import Study
from fedward_core.study.lineage import changed_settings, lineage_of, released_settings
from fedward_core.study.release import MANIFEST_FILE, manifest_in
from fedward_core.study.sources import MAX_LINEAGE, StartingRelease

_NOT_INHERITED = ("name", "test_from", "repeatable", "noise_sweep", "tsne")


def with_release_defaults(written: Mapping[str, Any], relative_to: Path) -> dict[str, Any]:
    """`written` is the study file, not yet validated."""
    if not isinstance(written["start_from"], str) or not written["start_from"].strip():
        raise ValueError("'start_from' is the path of a release's folder")
    folder = (relative_to / typed_path(written["start_from"])).resolve()
    if not (folder / MANIFEST_FILE).is_file():
        beneath = folder / "release"
        raise InputError(
            f"'start_from' names {folder}, which is not a release: "
            + (f"it has no {MANIFEST_FILE}." if folder.is_dir() else "there is no such folder."),
            f"Name {beneath}."
            if (beneath / MANIFEST_FILE).is_file()
            else "Give the folder that 'fedward study release' or a simulation wrote, relative to "
            "the study file.",
        )
    manifest = manifest_in(folder)
    if len(lineage := lineage_of(manifest)) > MAX_LINEAGE:
        raise ValueError(f"over {MAX_LINEAGE} studies lie behind that release: train a new model")
    kept: dict[str, Any] = released_settings(manifest)
    fields = {key: value for key, value in kept.items() if key not in _NOT_INHERITED}
    # Those who shaped the release cannot be scored as if left out, so nothing is cross-fitted.
    fields |= {"compare_alone": False, "folds": min(kept["folds"], 1)}
    is_private = written.get("epsilon", kept["epsilon"]) and kept["trainable"] == "head"
    if is_private and str(written.get("rounds", kept["rounds"])) != "0":
        fields |= {"folds": 1, "strategy": "fedavg", "strategy_options": {}, "patience": 0}
    if "seed" in written:
        fields["split_seed"] = manifest.charter.study.splitting_seed
    fields |= written
    if kept["backbone"] and Path(str(fields["model"])).name == kept["model"]:
        fields["model"] = kept["model"]
    if _folded(fields["classes"]) == _folded(kept["classes"]):
        fields["classes"] = kept["classes"]
    else:
        raise InputError(
            f"The study's classes are not those of the release in {folder}, whose model knows "
            f"{', '.join(kept['classes'])}.",
            "Leave 'classes' out. For other classes, train a new model without 'start_from'.",
        )
    if isinstance(options := written.get("recipe_options"), dict):
        fields["recipe_options"] = kept["recipe_options"] | options
    start = StartingRelease(manifest=manifest.digest(), lineage=lineage, folder=str(folder))
    return fields | {"start_from": start}


def misfits(study: Study) -> Iterator[str]:
    """Keys of a study file that the release's model does not fit."""
    if not (study.start_from and study.start_from.folder):
        return
    release = manifest_in(Path(study.start_from.folder))
    kept = release.charter.study.model_dump(mode="json")
    whose = "model" if study.rounds else "model and thresholds"
    for key in changed_settings(study, release):
        yield f"'{key}' belongs to the release's {whose}, where it is {kept[key]}: leave it out"


def _folded(classes: Any) -> list[str]:
    names = classes if isinstance(classes, list | tuple) else [classes]
    return sorted(str(name).strip().casefold() for name in names)
