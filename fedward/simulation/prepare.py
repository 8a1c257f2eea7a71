"""Everything before the first message: check the inputs, make the homes, approve the study."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from fedward.simulation.layout import Output
from fedward_client.consent import approve, join, require_enough_patients
from fedward_client.data import load_site
from fedward_client.home import Policy
from fedward_client.study_data import StudyData
from fedward_core.charter import MAX_SITES, MIN_COHORT, SITE_NAME, Charter
from fedward_core.errors import InputError
from fedward_core.progress import Progress
from fedward_core.study import Study
from fedward_server.launch import initial_weights, launch


def prepare(
    study: Study, folders: Mapping[str, Path], output: Output, progress: Progress
) -> Charter:
    _check_sites(folders, output)
    earlier = _earlier_charter(study, folders, output)
    coordinator = output.coordinator.identity().public_key
    keys, digests = {}, {}
    for name, folder in folders.items():
        with _at_site(name):
            keys[name] = join(output.site(name), name, coordinator)
            digests[name] = _read_data(study, name, folder, output, progress)
    _require_distinct(digests)
    progress("Preparing the initial weights", 0, 1)
    charter = earlier or launch(output.coordinator, study, keys, *initial_weights(study))
    for name, folder in folders.items():
        with _at_site(name):
            approve(output.site(name), charter, folder, digests[name])
    return charter


def _check_sites(folders: Mapping[str, Path], output: Output) -> None:
    if len(folders) < MIN_COHORT:
        raise InputError(
            f"Too few sites: have {len(folders)}, need {MIN_COHORT}. With fewer, a site could "
            "subtract its own update from the sum and read another's.",
            "Give --site NAME=FOLDER for each hospital.",
        )
    if len(folders) > MAX_SITES:
        raise InputError(f"Too many sites: {len(folders)}.", f"Give at most {MAX_SITES}.")
    for name, folder in folders.items():
        if not re.fullmatch(SITE_NAME, name):
            raise InputError(
                f"'{name}' cannot be a site's name.",
                "Use up to 64 letters (a to z), digits, dots, hyphens and underscores, "
                "beginning with a letter or digit.",
            )
        if not folder.is_dir():
            fault = "is not a folder" if folder.exists() else "does not exist"
            raise InputError(
                f"Site {name}: {folder} {fault}.",
                "Check the path in --site NAME=FOLDER.",
            )
        if output.path.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"{output.path} lies inside the data of {name}, which is never written to.",
                "Choose an --out outside every site's folder.",
            )
    if not output.coordinator.path.exists():
        for path in (output.release, output.report, output.summary):
            if path.exists():
                raise InputError(
                    f"{path} exists and would be overwritten.", "Choose another --out."
                )


def _earlier_charter(study: Study, folders: Mapping[str, Path], output: Output) -> Charter | None:
    """The charter of the run to resume, if there is one."""
    for files in output.coordinator.studies():
        charter = Charter.load(files.charter)
        changed = [key for key, value in study.shared() if getattr(charter.study, key) != value]
        if charter.sites.keys() != folders.keys():
            changed.append("the sites")
        if changed:
            raise InputError(
                f"{output.path} holds a run that differs in {', '.join(changed)}.",
                "Choose another --out, or repeat the earlier command to resume that run.",
            )
        return charter
    return None


def _read_data(study: Study, name: str, folder: Path, output: Output, progress: Progress) -> str:
    """Fill the site's cache, so that bad data stops the run before any process starts."""
    dataset = load_site(
        folder,
        study,
        output.site(name).cache,
        lambda activity, done, total: progress(f"{name}: {activity}", done, total),
    )
    data = StudyData(dataset, study)
    require_enough_patients(data.patient_count, Policy())
    return data.digest()


def _require_distinct(digests: Mapping[str, str]) -> None:
    first_with: dict[str, str] = {}
    for name, digest in digests.items():
        if (other := first_with.setdefault(digest, name)) != name:
            raise InputError(
                f"The sites {other} and {name} hold the same data, whose patients would count "
                "twice in every threshold and interval.",
                "Give each site its own folder.",
            )


@contextmanager
def _at_site(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Site {name}: {error.cause}", error.remedy) from error
