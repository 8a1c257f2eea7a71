"""Everything before the first message: check the inputs, make the homes, approve the study."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module

from fedward.simulation.output import Output
from fedward_client.consent.approval import approve
from fedward_client.consent.enrolment import join
from fedward_client.data.study_data import StudyData, read_study_data
from fedward_client.home import DataSource
from fedward_client.policy import Policy
from fedward_core.errors import InputError
from fedward_core.process import gc_frozen_imports
from fedward_core.progress import Progress
from fedward_core.study.charter import MAX_SITES, MIN_COHORT, SITE_NAME, Charter
from fedward_core.study.config import Study
from fedward_server.studies.charter import initial_weights, launch


def prepare(
    study: Study,
    sources: Mapping[str, DataSource],
    output: Output,
    progress: Progress,
    min_cohort: int = MIN_COHORT,
) -> tuple[Charter, dict[str, StudyData]]:
    _check_sites(sources, output, min_cohort)
    earlier = _earlier_charter(study, sources, output)
    coordinator = output.coordinator.identity().public_key
    keys, data = {}, {}
    for name, source in sources.items():
        with _at_site(name):
            keys[name] = join(output.site(name), name, coordinator, Policy(min_cohort=min_cohort))
            # This fills the site's cache, and bad data stops the run before any process starts.
            data[name] = read_study_data(output.site(name), source, study, named(progress, name))
    _require_labels(data, min_cohort)
    digests = {name: each.digest() for name, each in data.items()}
    _require_distinct(digests)
    progress("Preparing the initial weights", 0, 1)
    if not earlier:
        with gc_frozen_imports():
            import_module("timm")
    charter = earlier or launch(
        output.coordinator, study, keys, *initial_weights(study), min_cohort=min_cohort
    )
    for name, source in sources.items():
        with _at_site(name):
            approve(output.site(name), charter, source, digests[name])
    return charter, data


def _check_sites(sources: Mapping[str, DataSource], output: Output, min_cohort: int) -> None:
    if len(sources) < min_cohort:
        raise InputError(
            f"Too few sites: have {len(sources)}, need {min_cohort}. With fewer, a site could "
            "subtract its own update from the sum and read another's.",
            "Give --site NAME=FOLDER for each hospital.",
        )
    if len(sources) > MAX_SITES:
        raise InputError(f"Too many sites: {len(sources)}.", f"Give at most {MAX_SITES}.")
    for name, source in sources.items():
        folder = source.folder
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


def _earlier_charter(
    study: Study, sources: Mapping[str, DataSource], output: Output
) -> Charter | None:
    """The charter of the run to resume, if there is one."""
    for files in output.coordinator.studies():
        charter = Charter.load(files.charter)
        changed = [key for key, value in study.shared() if getattr(charter.study, key) != value]
        if charter.sites.keys() != sources.keys():
            changed.append("the sites")
        if changed:
            raise InputError(
                f"{output.path} holds a run that differs in {', '.join(changed)}.",
                "Choose another --out, or repeat the earlier command to resume that run.",
            )
        return charter
    return None


def named(progress: Progress, site: str) -> Progress:
    return lambda activity, done, total: progress(f"{site}: {activity}", done, total)


def _require_labels(data: Mapping[str, StudyData], min_cohort: int) -> None:
    without = [name for name, each in data.items() if each.is_pictures_only]
    if (have := len(data) - len(without)) < min_cohort:
        raise InputError(
            f"Too few sites have enough labels: have {have}, need {min_cohort}. Thresholds are "
            "sums over labelled patients, and with fewer sites one could read another's part.",
            f"Label patients at {' or '.join(without)}, or add a site with labels. Any number of "
            "sites without labels can join those.",
        )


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
