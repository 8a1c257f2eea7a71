"""Submits a study or a recalibration to the study store, and copies a release out."""

from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

from pydantic import ValidationError

from fedward_core.errors import FedwardError, InputError, did_you_mean
from fedward_core.files import require_empty, write_atomic
from fedward_core.study.charter import MIN_COHORT, Charter, study_id
from fedward_core.study.config import TRIAL_SUFFIX, Study
from fedward_core.study.release import MANIFEST_FILE, SignedManifest, copy_release, read_release
from fedward_core.training.weights import Layout, Weights
from fedward_server.federation.roster import read_roster
from fedward_server.home import CoordinatorHome
from fedward_server.studies import charter as launching
from fedward_server.studies.starting import starting_release
from fedward_server.studies.store import (
    Presence,
    StudyRequest,
    StudyStore,
    StudyView,
    now,
    require_quorum_for,
)
from fedward_strategies.licence import weights_licence

TRIAL_EPSILON = 0.1
"""The least that a study may have: a trial must leave the sites' budgets for the real run."""


def as_trial(study: Study) -> Study:
    """One round of the whole path, to find each site's faults before the long run."""
    name, epsilon = study.name[:94] + TRIAL_SUFFIX, study.epsilon and TRIAL_EPSILON
    changes = {"name": name, "compare_alone": False, "epsilon": epsilon, "sweep": {}}
    return study.model_copy(update=changes | {"rounds": min(study.rounds, 1)})


def submit(
    home: CoordinatorHome,
    study: Study,
    sites: Sequence[str] = (),
    quorum: int | None = None,
    min_cohort: int = MIN_COHORT,
    prepare: Callable[[Study], tuple[Layout, Weights]] = launching.initial_weights,
    base: SignedManifest | None = None,
    **deadlines: float,
) -> StudyRequest:
    """With no `sites`, all that are admitted. `deadlines` are fields of the study request."""
    store, keys = StudyStore(home.path), _keys(home, sites)
    launching.check_numbers(len(keys), quorum, min_cohort)
    require_quorum_for(deadlines, quorum or len(keys), len(keys))
    _require_same_version(store, keys)
    charter = launching.launch(home, study, keys, *prepare(study), quorum, min_cohort, base)
    request = request_for(charter, base).model_copy(update=deadlines)
    if store.request_file(request.id).exists():
        raise InputError(
            f"This very study has been launched before, and is {store.study(request.id).phase}.",
            f"Watch or resume {request.id}, or give the new one another name.",
        )
    if not study.census:
        _store_licence(home, study, charter, base or starting_release(study))
    store.place(request)
    return request


def _store_licence(
    home: CoordinatorHome, study: Study, charter: Charter, base: SignedManifest | None
) -> None:
    """For the model card. Finding it loads timm, which `fedward serve` never does."""
    if base is None:
        licence = weights_licence(study)
    else:
        earlier = home.licence(base.manifest.charter.digest())
        licence = earlier.read_text() if earlier.exists() else weights_licence(study)
    if licence:
        write_atomic(home.licence(charter.digest()), licence)


def request_for(charter: Charter, base: SignedManifest | None = None) -> StudyRequest:
    return StudyRequest(
        charter=charter.digest(),
        name=charter.study.name,
        launched=now(),
        rounds=charter.training_rounds,
        census=charter.study.census,
        recalibrates=study_id(base.manifest.charter.digest()) if base else None,
        sites=charter.sites,
        quorum=charter.quorum,
    )


def submit_recalibration(
    home: CoordinatorHome,
    earlier: StudyView,
    sites: Sequence[str] = (),
    quorum: int | None = None,
    min_cohort: int = MIN_COHORT,
    name: str | None = None,
    confidence: float | None = None,
    **deadlines: float,
) -> StudyRequest:
    """If `earlier` is itself a recalibration, this one has its base and its confidence."""
    store, release = StudyStore(home.path), read_release(_release_folder(home, earlier))
    if release.manifest.charter.only_tests:
        raise InputError(
            f"'{earlier.request.name}' only tested a release.",
            "Recalibrate the study that made it.",
        )
    trained = store.study(earlier.request.recalibrates or earlier.request.id)
    folder = _release_folder(home, trained)
    base = SignedManifest.load(folder / MANIFEST_FILE)
    taken = {view.request.name for view in store.studies()}
    numbered = (f"{trained.request.name[:80]}-recalibrated-{number}" for number in count(1))
    changes = {
        "name": next(each for each in numbered if each not in taken) if name is None else name,
        "confidence": release.study.confidence if confidence is None else confidence,
    }
    try:
        study = Study.model_validate(dict(release.study) | changes)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"--{first['loc'][0]}: {first['msg']}.", "Give another.") from error
    model = (base.manifest.charter.layout, read_release(folder).weights)
    return submit(home, study, sites, quorum, min_cohort, lambda _: model, base, **deadlines)


def copy_out_release(home: CoordinatorHome, study: StudyView, target: Path) -> None:
    source = _release_folder(home, study)
    require_empty(target)
    copy_release(source, target)


def _release_folder(home: CoordinatorHome, study: StudyView) -> Path:
    folder = home.study(study.request.charter).release
    if study.request.census:
        raise InputError(
            f"'{study.request.name}' is a census, which has no release.",
            f"To read it, run: fedward study status {study.request.id}",
        )
    if not (folder / MANIFEST_FILE).exists():
        raise InputError(
            f"The study '{study.request.name}' has no release: it is {study.phase}.",
            f"To follow it, run: fedward study watch {study.request.id}",
        )
    return folder


def _keys(home: CoordinatorHome, sites: Sequence[str]) -> dict[str, str]:
    admitted = read_roster(home).signing_keys()
    for site in sites:
        if site not in admitted:
            raise InputError(
                f"'{site}' is not an admitted site.{did_you_mean(site, admitted)}",
                f"Choose among: {', '.join(admitted) or 'none yet'}.",
            )
    return {site: admitted[site] for site in sorted(sites or admitted)}


def _require_same_version(store: StudyStore, sites: dict[str, str]) -> None:
    serving = store.serving()
    for name, site in serving.sites.items() if serving else ():
        if name in sites and site.presence == Presence.OTHER_VERSION:
            raise FedwardError(str(site.advice), "Launch the study after that.")
