"""What a coordinator keeps of a study, and how it is read back."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from fedward_core import VERSION
from fedward_core.errors import FedwardError, InputError
from fedward_core.files import Bytes, sha256
from fedward_core.protocol.messages import (
    Abandoned,
    Close,
    Closed,
    Compute,
    Joined,
    Mask,
    Message,
    Received,
    Request,
    Reveal,
    Step,
    Summed,
    SumOrigin,
    Upload,
)
from fedward_core.study.census import CENSUS_FILE
from fedward_core.study.charter import Charter, study_id
from fedward_core.study.recalibration import BASE_FILE, departures, read_base
from fedward_core.study.release import MODEL_CARD_FILE, WEIGHTS_FILE, Manifest, SignedManifest
from fedward_strategies.driver import GlobalWeights, StudyState, SumResult
from fedward_strategies.secure_sum.cohort import absent_from
from fedward_strategies.secure_sum.fixed_point import as_words
from fedward_strategies.stages.released.calibrate import Calibrated, CalibrateStage
from fedward_strategies.stages.released.evaluate import EvaluateStage


@dataclass(frozen=True)
class StudyFiles:
    """The bulk that is too large or too sensitive for the ledger, which holds its hashes."""

    path: Path

    @classmethod
    def within(cls, home: Path, charter_digest: str) -> "StudyFiles":
        return cls(home / "studies" / study_id(charter_digest))

    @property
    def charter(self) -> Path:
        return self.path / "charter.json"

    @property
    def base(self) -> Path:
        return self.path / BASE_FILE

    @property
    def census(self) -> Path:
        return self.path / CENSUS_FILE

    @property
    def initial_weights(self) -> Path:
        return self.path / "initial-weights.f32"

    @property
    def positions(self) -> Path:
        """The backbone's position embedding as published, by which sites check its resampling."""
        return self.path / "published-positions.f32"

    @property
    def release(self) -> Path:
        return self.path / "release"

    def upload(self, step: Step, site: str) -> Path:
        return self.path / "steps" / str(step) / f"{site}.upload"

    def seed(self, step: Step, site: str) -> Path:
        return self.path / "steps" / str(step) / f"{site}.seed"

    def total(self, step: Step) -> Path:
        return self.path / "steps" / str(step) / "sum"


class History:
    """How far each step of one study has come, according to the coordinator's ledger."""

    def __init__(self, charter: Charter, ledger: Iterable[Message]) -> None:
        self.attempts: dict[Step, int] = {}
        self.decisions: dict[Step, Reveal] = {}
        """Steps that were to be revealed but have no sum yet. They can only be completed."""
        self.absent: dict[Step, tuple[str, ...]] = {}
        """From each step's latest cohort."""
        self.sums: dict[Step, Summed] = {}
        self.abandoned: set[Step] = set()
        self.outcomes: list[SumOrigin | None] = []
        """Of the finished steps, in order. None stands for one that was abandoned."""
        self.joined: dict[str, Message] = {}
        self.closed: set[str] = set()
        self.close: Close | None = None
        self.charter = charter
        digest, names = charter.digest(), {key: name for name, key in charter.sites.items()}
        for message in ledger:
            match body := message.body:
                case Compute() | Mask() | Reveal() | Summed() | Abandoned():
                    if body.context.charter == digest:
                        self.note(body)
                case Close() if body.release.manifest.charter == charter:
                    self.close = body
                case Received(message=heard) if heard.entry.author in names:
                    if isinstance(heard.body, Joined | Closed) and heard.body.charter == digest:
                        if isinstance(heard.body, Joined):
                            names = {k: n for n, k in heard.body.omitted.items()} | names
                            self.joined[names[heard.entry.author]] = heard
                        else:
                            self.closed.add(names[heard.entry.author])

    def note(self, body: Compute | Mask | Reveal | Summed | Abandoned) -> None:
        step = body.context.step
        self.attempts[step] = body.context.attempt
        if isinstance(body, Mask):
            self.absent[step] = absent_from(self.charter, body.answers)
        elif isinstance(body, Reveal):
            self.decisions[step] = body
        elif isinstance(body, Summed):
            self.sums[step] = body
            upload = next(iter(self.decisions.pop(step).uploads.values())).body
            assert isinstance(upload, Upload), "the coordinator checked it before deciding"
            self.outcomes.append(
                SumOrigin(
                    context=body.context, cohort=upload.cohort, sites=body.sites, absent=body.absent
                )
            )
        elif isinstance(body, Abandoned):
            self.decisions.pop(step, None)
            self.abandoned.add(step)
            self.outcomes.append(None)


def read_evidence(path: Path, digest: str) -> bytes:
    content = path.read_bytes() if path.is_file() else None
    if content is None or sha256(content) != digest:
        raise FedwardError(
            f"{path} is missing, or is not the file that the ledger records.",
            "Restore the coordinator's home from a backup, or start the study anew elsewhere.",
        )
    return content


def initial_state(charter: Charter, files: StudyFiles) -> StudyState:
    content = read_evidence(files.initial_weights, charter.initial_weights)
    return starting_state(charter, content, read_base(charter, files.path))


def starting_state(charter: Charter, weights: Bytes, base: SignedManifest | None) -> StudyState:
    model = GlobalWeights(np.frombuffer(weights, "<f4"), charter.initial_weights)
    if base is None:
        return StudyState(model)
    kept = base.manifest.calibration
    state = StudyState(model, temperature=kept.temperature, scaling=kept.scaling)
    if charter.only_tests:
        return replace(state, calibration=kept, unfit_reasons=base.manifest.unfit_reasons)
    return replace(state, start=state) if charter.starts_from else state


def stored_total(files: StudyFiles, history: History, request: Request) -> SumResult | None:
    if request.step in history.abandoned:
        return None
    summed = history.sums.get(request.step)
    if summed is None:
        raise FedwardError(f"The ledger has no sum for {request.step}.", "Resume the study.")
    if summed.context.input != request.digest():
        raise FedwardError(
            f"The stored sum for {request.step} answers another request than the plan makes.",
            "Use the version of fedward that began the study, or start the study anew elsewhere.",
        )
    content = read_evidence(files.total(request.step), summed.total)
    words = as_words(request.ring, content, tagged=history.charter.has_tags)
    return SumResult(request.ring, words, summed.absent)


def manifest_of(
    charter: Charter, state: StudyState, files: Mapping[str, str], version: str = VERSION
) -> Manifest:
    """What a finished study releases. `files` has each file's hash."""
    assert state.calibration is not None, "every plan calibrates"
    return Manifest(
        charter=charter,
        preprocessing=charter.study.preprocessing,
        calibration=state.calibration,
        evaluation=state.evaluation,
        weights=state.model.digest,
        files=dict(files),
        version=version,
        unfit_reasons=state.unfit_reasons,
        sweep=state.sweep,
        comparison=state.comparison,
    )


def release_files(charter: Charter, state: StudyState, model_card: str) -> dict[str, bytes]:
    return {
        WEIGHTS_FILE: safetensors.numpy.save(charter.layout.split(state.model.weights)),
        MODEL_CARD_FILE: model_card.encode(),
    }


def contradictions(
    manifest: Manifest, requests: Iterable[Request], base: SignedManifest | None = None
) -> Iterator[str]:
    """Where a release departs from what a site was asked: all that shows without the sums."""
    charter, calibration = manifest.charter, manifest.calibration
    if base and charter.keeps_model:
        yield from departures(base.manifest, manifest)
    if manifest.preprocessing != charter.study.preprocessing:
        yield "The release has another preprocessing than the approved study."
    if charter.has_tags:
        # The sites check the rest live, against their own replay.
        if any(r.weights != manifest.weights for r in requests if r.step.stage == "calibrate"):
            yield "The release has another model than the one that was calibrated."
        return
    try:
        released = Calibrated.of(calibration, charter.study).model_dump(mode="json")
    except InputError:
        yield "The release has no thresholds at the study's confidence."
        return
    final = [r for r in requests if r.step.stage in (CalibrateStage.name, EvaluateStage.name)]
    # Under a smaller quorum, the site may have been away.
    if charter.quorum >= len(charter.sites):
        steps = {request.step for request in final}
        if Step(stage=CalibrateStage.name, round=CalibrateStage.rounds) not in steps:
            yield "The release was never calibrated."
        if bool(manifest.evaluation) != (Step(stage=EvaluateStage.name) in steps):
            yield "The release does not report the evaluation that took place, or invents one."
    for request in final:
        if request.weights != manifest.weights:
            yield f"The release has another model than the one sent out for {request.step}."
        for name in sorted(released.keys() & request.inputs.keys()):
            if request.inputs[name] != released[name]:
                part = "thresholds" if name == "levels" else name.replace("_", " ")
                yield f"The release differs in its {part} from the request for {request.step}."
