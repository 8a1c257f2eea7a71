"""Writes a study's report, and beside it the folder for a paper."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from markupsafe import Markup

from fedward_core.errors import FedwardError, InputError
from fedward_core.files import write_atomic
from fedward_core.protocol.identity import fingerprint
from fedward_core.report import render
from fedward_core.report.plots import reliability, svg_uri
from fedward_core.study.census import Census
from fedward_core.study.charter import MIN_PATIENTS, Charter, study_id
from fedward_core.study.release import MANIFEST_FILE, SignedManifest
from fedward_server.home import CoordinatorHome
from fedward_server.report import paper, plots, statements
from fedward_server.report.account import FEDERATION, Account, PatientCounts
from fedward_server.report.files import PAPER_FOLDER, report_path
from fedward_server.report.opening import study_opening
from fedward_server.status.snapshot import SnapshotReader
from fedward_server.studies.store import StudyStore, StudyView
from fedward_strategies.driver import StudyState
from fedward_strategies.shared_results import SharedResults, measures_of
from fedward_strategies.statistics.small_counts import COUNT_STEP

COUNTS_FILE = "patient-counts.json"
MAX_SHARED_BYTES = 2**20


def write_study_report(home: CoordinatorHome, view: StudyView, state: StudyState | None) -> Path:
    """Into the coordinator's home, when a study has finished or failed."""
    if state and state.counts:
        PatientCounts.of(state).save(home.study(view.request.charter).path / COUNTS_FILE)
    path = report_path(home.path, view.request.id)
    write_report(path, account_of(home, view))
    return path


def account_of(home: CoordinatorHome, view: StudyView, shared: Iterable[Path] = ()) -> Account:
    """`shared` are files of results that sites have passed on."""
    files = home.study(view.request.charter)
    charter = Charter.load(files.charter)
    manifest, counts = files.release / MANIFEST_FILE, files.path / COUNTS_FILE
    verdicts = SnapshotReader(StudyStore(home.path)).read().verdicts
    return Account(
        charter,
        view.status.model_copy(update={"phase": view.phase}),
        SignedManifest.load(manifest).manifest if manifest.exists() else None,
        PatientCounts.load(counts) if counts.exists() else PatientCounts(patients={}),
        _read_shared(shared, charter),
        [s for s, v in verdicts.items() if (v.study, v.verdict) == (view.request.name, "drift")],
        census=Census.load(files.census) if files.census.exists() else None,
    )


def write_report(path: Path, account: Account, further: Sequence[Markup] = ()) -> None:
    """`further` are whole sections that only the caller can give, such as a simulation's."""
    opening, evaluation = study_opening(account), account.manifest and account.manifest.evaluation
    forests = list(plots.forests(account))
    others = {
        "flow": paper.flow_figure(account),
        "learning-curve": plots.learning_curve(account.status),
        "reliability": reliability(evaluation.performance)
        if evaluation and evaluation.performance
        else None,
    }
    figures = {stem: svg for stem, _, svg in forests} | {s: f for s, f in others.items() if f}
    page = render(
        __package__,
        "report.html",
        account=account,
        first_screen=opening,
        forests=[(title, svg_uri(svg)) for _, title, svg in forests],
        figures={stem: svg_uri(svg) for stem, svg in others.items() if svg},
        cohort=paper.cohort(account),
        splits=len(paper.splits_of(account)),
        further=further,
        measures=measures_of(account.study),
        everyone=FEDERATION,
        method=statements.method(account.study),
        fingerprint=fingerprint,
        least=MIN_PATIENTS,
        count_step=COUNT_STEP,
    )
    write_atomic(path, page)
    if account.manifest:
        paper.write_paper(path.parent / PAPER_FOLDER, account, opening, figures)


def _read_shared(paths: Iterable[Path], charter: Charter) -> dict[str, SharedResults]:
    shared, faults = dict[str, SharedResults](), []
    for path in paths:
        if not path.is_file() or path.stat().st_size > MAX_SHARED_BYTES:
            faults.append(f"{path} is not a file of at most {MAX_SHARED_BYTES // 2**20} MiB.")
            continue
        try:
            results = SharedResults.load(path)
        except FedwardError:
            faults.append(f"{path} is not a site's file of results to share.")
            continue
        if results.charter != charter.digest() or results.site not in charter.sites:
            faults.append(f"{path} is of {results.site} in study {study_id(results.charter)}.")
        elif shared.setdefault(results.site, results) != results:
            faults.append(f"{path} is a second, different file of {results.site}.")
    if faults:
        raise InputError(
            "\n".join(faults),
            f"Give each site's results-to-share.json of study {study_id(charter.digest())}, once. "
            "It lies beside that site's own report.",
        )
    return shared
