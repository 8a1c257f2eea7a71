"""Tells a simulation's new sites who shaped its starting release, from the homes beside that."""

import shutil
from collections.abc import Collection
from pathlib import Path

from fedward.simulation.output import Output
from fedward_client.consortium.lineage import imported_studies
from fedward_client.data.patients import Patient, Patients
from fedward_client.home import SiteHome, StudyFolder
from fedward_core.errors import InputError
from fedward_core.files import make_private
from fedward_core.study.charter import study_id
from fedward_core.study.config import Study
from fedward_core.study.release import MANIFEST_FILE


def import_earlier_studies(study: Study, names: Collection[str], output: Output) -> None:
    """A site gets its namesake's patients, and the images of every other site's.

    So a folder under a new name is recognised, while one hospital's ids mean nothing at another.
    """
    if not (study.start_from and study.start_from.folder):
        return
    release, lineage = Path(study.start_from.folder), study.start_from.lineage
    if release.parent == output.path.resolve():
        raise InputError(f"--out would overwrite {release}.", "Choose another --out.")
    homes = {path.name: SiteHome(path) for path in sorted(release.parent.glob("sites/*/"))}
    wanted = {study_id(each.charter) for each in lineage}
    bases = {each.base for each in lineage if each.base}
    earlier: dict[str, dict[str, StudyFolder]] = {}
    for site, home in homes.items():
        imported = map(StudyFolder, sorted(imported_studies(home).glob("*/")))
        for folder in (*home.studies(), *imported):
            is_base = bases and folder.has_release() and folder.manifest().digest() in bases
            if (folder.path.name in wanted or is_base) and folder.patients.exists():
                earlier.setdefault(folder.path.name, {})[site] = folder
    for ancestor in lineage:
        recorded = earlier.get(study_id(ancestor.charter), {})
        members = sorted((ancestor.sites.keys() & set(names)) - recorded.keys())
        # A site that sat out a later simulation has no home there, but the others keep its images.
        if members and (ancestor is lineage[0] or not recorded):
            raise InputError(
                f"Nothing beside {release} tells which patients of {', '.join(members)} shaped "
                f"'{ancestor.name}', and they must not calibrate or test it.",
                "Set 'start_from' to the release where its simulation wrote it, beside 'sites'.",
            )
    for id_, folders in earlier.items():
        patients = {site: Patients.load(each.patients).patients for site, each in folders.items()}
        images = _without_ids([each for theirs in patients.values() for each in theirs])
        for name in names:
            target = StudyFolder(imported_studies(output.site(name)) / id_)
            if target.patients.exists():
                continue
            make_private(output.site(name).path)
            target.release.mkdir(parents=True, exist_ok=True)
            source = folders.get(name) or next(iter(folders.values()))
            kept = [source.calibration, *source.path.glob("own-*")] if name in folders else []
            for path in (*kept, source.release / MANIFEST_FILE):
                if path.exists():
                    shutil.copy(path, target.path / path.relative_to(source.path))
            own = patients.get(name, ())
            theirs = {each.files for each in own}
            others = [each for each in images if each.files not in theirs]
            Patients(patients=(*own, *others)).save(target.patients, private=True)


def _without_ids(patients: list[Patient]) -> list[Patient]:
    distinct = {(each.files, each.split): each for each in patients}
    return [each.model_copy(update={"name": "", "ids": frozenset()}) for each in distinct.values()]
