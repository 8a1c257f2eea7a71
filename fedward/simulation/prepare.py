"""Everything before the first message: check the inputs, enrol the sites, submit the study."""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np

from fedward.simulation.earlier import import_earlier_studies
from fedward.simulation.output import Output
from fedward_client.consent.approval import approve
from fedward_client.consent.enrolment import accept
from fedward_client.consortium.lineage import data_after_release
from fedward_client.data.pin import read_pin, save_pin
from fedward_client.data.splitting import align_sites
from fedward_client.data.study_data import StudyData, read_study_data, taking_part
from fedward_client.home import DataSource, SiteHome
from fedward_client.policy import Policy
from fedward_core.errors import InputError
from fedward_core.files import make_private, write_atomic
from fedward_core.process import gc_frozen_imports
from fedward_core.progress import Progress
from fedward_core.protocol.enrolment import read_invitation, read_request
from fedward_core.protocol.identity import fingerprint
from fedward_core.protocol.messages import PROTOCOL
from fedward_core.study.charter import MAX_SITES, MIN_COHORT, SITE_NAME, Charter
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_server.federation import enrolment
from fedward_server.federation.roster import roster_path
from fedward_server.studies.starting import starting_release
from fedward_server.studies.store import StudyStore
from fedward_server.studies.submit import request_for, submit
from fedward_strategies.statistics.task import task_of

FEDERATION = "simulation"
ADDRESS = "127.0.0.1:8443"
"""Where `fedward serve` listens on a simulation's home. The simulation itself takes a free port."""
_ALLOWED = {"allow_repeatable_noise": True, "allow_unknown_weights": True, "max_share": 1.0}
"""Whoever simulates holds all the data, and chose the sites, the weights and the noise."""


def prepare(
    study: Study,
    sources: Mapping[str, DataSource],
    output: Output,
    progress: Progress,
    min_cohort: int = MIN_COHORT,
    caches: Mapping[str, Path] | None = None,
) -> tuple[Charter, dict[str, StudyData]]:
    """`caches` has, by site, a folder outside its home that is to hold its cache."""
    _check_sites(sources, output, min_cohort)
    _check_caches(caches or {}, sources, output)
    earlier = _earlier_charter(study, sources, output)
    import_earlier_studies(study, sources, output)
    if not roster_path(output.coordinator).exists():
        enrolment.create(output.coordinator, FEDERATION, ADDRESS)
    data = {}
    pins = {
        name: read_pin(output.site(name).study(earlier.digest()).path) if earlier else None
        for name in sources
    }
    for name, source in sources.items():
        with _at_site(name):
            _enrol(output, name, min_cohort)
            if caches:
                _link_cache(output.site(name), caches[name])
            # This fills the site's cache, and bad data stops the run before any process starts.
            data[name] = read_study_data(
                output.site(name), source, study, named(progress, name), pin=pins[name]
            )
    _require_labels(data, min_cohort)
    _require_distinct({name: each.digest() for name, each in data.items()})
    # Pins already hold the result, and the parts of one folder share no image.
    if not all(pins.values()) and not any(source.cut for source in sources.values()):
        data = _aligned(data, study, output)
    for name in sources if study.start_from else ():
        with _at_site(name):
            data[name] = data_after_release(output.site(name), data[name].dataset, study)
    if not (study.start_from or study.census):
        _require_every_class(study, data)
    progress("Preparing the initial weights", 0, 1)
    charter = _submitted(output, study, list(sources), min_cohort, earlier)
    for name, source in sources.items():
        if start := starting_release(study):
            start.save(output.site(name).study(charter.digest()).base)
        with _at_site(name):
            approve(output.site(name), charter, source, data[name].digest())
        save_pin(output.site(name).study(charter.digest()).path, data[name].dataset.pin)
        data[name].write_splits(output.site(name).splits)
    return charter, data


def _aligned(data: Mapping[str, StudyData], study: Study, output: Output) -> dict[str, StudyData]:
    """An image that two sites share must not train at one of them and test at the other."""
    datasets = align_sites({name: each.dataset for name, each in data.items()}, study)
    aligned = dict(data)
    for name, each in data.items():
        # A site that sets its labels aside keeps the pin of its sheet as it is.
        if not each.labels_set_aside:
            with _at_site(name):
                needed = output.site(name).policy().min_patients
                aligned[name] = taking_part(datasets[name], study, needed)
    return aligned


def _enrol(output: Output, name: str, min_cohort: int) -> None:
    """The steps of `federation invite`, `site join` and `federation admit`. Safe to repeat."""
    coordinator, site = output.coordinator, output.site(name)
    invitation = read_invitation(enrolment.invite(coordinator, name).text().encode())
    policy = site.policy() if site.policy_file.exists() else Policy(min_cohort=min_cohort)
    make_private(site.path)
    write_atomic(site.policy_file, policy.model_copy(update=_ALLOWED).as_yaml())
    request = read_request(accept(site, invitation).text().encode())
    enrolment.admit(coordinator, request, fingerprint(request.signing_key))


def _link_cache(home: SiteHome, folder: Path) -> None:
    """A link, so that every later command on the home finds the cache, a withdrawal too."""
    if home.cache.is_symlink():
        home.cache.unlink()
    elif home.cache.exists() and folder.exists():
        shutil.rmtree(home.cache)
    elif home.cache.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(home.cache, folder)
    make_private(folder)
    home.cache.symlink_to(folder.resolve(), target_is_directory=True)


def _submitted(
    output: Output, study: Study, sites: list[str], min_cohort: int, earlier: Charter | None
) -> Charter:
    home, store = output.coordinator, StudyStore(output.coordinator.path)
    if earlier is None:
        with gc_frozen_imports():
            import_module("timm")
        return Charter.load(
            home.study(submit(home, study, sites, None, min_cohort).charter).charter
        )
    # A run may have been killed between storing its charter and queueing it.
    if not store.request_file((request := request_for(earlier)).id).exists():
        store.place(request)
    return earlier


def _check_caches(
    caches: Mapping[str, Path], sources: Mapping[str, DataSource], output: Output
) -> None:
    for cache in caches.values():
        if cache.parent.exists() and not cache.parent.is_dir():
            raise InputError(f"--cache {cache.parent} is not a folder.", "Name a folder.")
        for name, source in sources.items():
            if cache.resolve().is_relative_to(output.site(name).path.resolve()):
                raise InputError(
                    f"{cache} lies inside the home of {name}.", "Choose a --cache outside --out."
                )
            if cache.resolve().is_relative_to(source.folder.resolve()):
                raise InputError(
                    f"{cache} lies inside the data of {name}, which is never written to.",
                    "Choose a --cache outside every site's folder.",
                )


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
        for path in (output.release, output.report, output.paper, output.summary):
            if path.exists():
                raise InputError(
                    f"{path} exists and would be overwritten.", "Choose another --out."
                )


def _earlier_charter(
    study: Study, sources: Mapping[str, DataSource], output: Output
) -> Charter | None:
    """The charter of the run to resume, if there is one."""
    home = output.coordinator
    # Studies that were launched in this home afterwards are not the simulation's.
    launched = [home.study(view.request.charter) for view in StudyStore(home.path).studies()]
    for files in launched or home.studies():
        charter = Charter.load(files.charter)
        if charter.protocol != PROTOCOL:
            state = (
                f"Its report, release and homes still open: see {output.report}."
                if output.summary.exists()
                else "It did not finish."
            )
            raise InputError(
                f"{output.path} holds a run of another version of fedward (protocol "
                f"{charter.protocol}), which this one cannot continue. {state}",
                "Choose another --out to run the study again.",
            )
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


def _require_every_class(study: Study, data: Mapping[str, StudyData]) -> None:
    """A deployed study cannot tell, since its counts are noisy. A rare finding may be absent."""
    present = np.any([each.cases[Split.TRAIN].truth.any(axis=0) for each in data.values()], axis=0)
    absent = [name for name, has in zip(study.classes, present, strict=True) if not has]
    if absent and task_of(study).exclusive:
        raise InputError(
            f"No site has a training patient of the class {', '.join(map(repr, absent))}.",
            "Add labelled patients, or take the class out of the study file.",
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
