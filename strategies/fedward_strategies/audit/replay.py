"""Check 6: every request and the release, worked out again from the sums by the study's plan."""

from fedward_core.errors import FedwardError
from fedward_core.progress import Progress
from fedward_core.protocol.messages import Abandoned, Close, Compute, Request, Step, Summed
from fedward_core.study.census import Census
from fedward_core.study.release import Manifest
from fedward_strategies.audit.results import COORDINATOR, Check
from fedward_strategies.audit.safe_read import fault_of, load_small, read_signed
from fedward_strategies.audit.sums import Sums
from fedward_strategies.audit.transcript import Transcript
from fedward_strategies.driver import StudyState, SumResult, drive
from fedward_strategies.evidence import StudyFiles, manifest_of, starting_state
from fedward_strategies.recipes import stages_of

_PLAIN_NAMES = {"weights": "model", "levels": "thresholds", "ring": "number format"}


class _Stop(Exception):
    """The replay can go no further. The reason is in the log."""


class Replay:
    """Drives one study's stages from the recomputed sums, and compares what was sent."""

    def __init__(self, study: Transcript, files: StudyFiles, progress: Progress) -> None:
        self._study = study
        self._files = files
        self._progress = progress
        self._sums = Sums(study, files)
        self._reached: list[Step] = []

    def run(self) -> None:
        study = self._study
        try:
            state = drive(stages_of(study.charter), self._initial_state(), self._total)
        except _Stop:
            pass
        # Sums that no honest site could have sent can trip any of a stage's arithmetic.
        except (FedwardError, ArithmeticError, AssertionError, LookupError, ValueError) as error:
            cause = error.cause if isinstance(error, FedwardError) else "The sums make no sense."
            last = self._reached[-1] if self._reached else None
            self._halt(f"The plan stops at {last or 'its start'}. {cause}", last)
        else:
            self._require_nothing_further()
            self._compare_releases(state)
        self._sums.check_the_rest()

    def _initial_state(self) -> StudyState:
        charter, path = self._study.charter, self._files.initial_weights
        content = read_signed(path, charter.initial_weights, 4 * charter.layout.size())
        if content is None:
            self._fail(fault_of(path))
            raise _Stop
        return starting_state(charter, content, self._study.base)

    def _total(self, request: Request, state: StudyState) -> SumResult | None:
        study, step = self._study, request.step
        self._progress(f"Replaying {step}", len(self._reached), len(study.steps))
        self._reached.append(step)
        for sent in study.bodies(Compute, step):
            if sent.context.input != request.digest() or sent.request != request:
                parts = _differences(_parts(sent.request), _parts(request)) or "input hash"
                self._fail(f"Its request does not follow from the sums so far: {parts}.", step)
                raise _Stop
        if total := self._sums.total(step):
            study.log.examined(Check.REPLAY)
            return total
        if study.bodies(Abandoned, step):
            return None
        if self._sums.was_pruned(step):
            raise _Stop
        if study.bodies(Summed, step):
            self._skip(f"The sum for {step} cannot be had, so the replay ends there.")
        else:
            self._halt(f"There is no sum for {step}.", step)
        raise _Stop

    def _halt(self, reason: str, step: Step | None) -> None:
        """A study may stand unfinished, as long as nothing claims to come after."""
        self._require_nothing_further()
        if self._study.bodies(Close):
            self._fail(f"It made a release without finishing the plan. {reason}", step)
        else:
            self._skip(f"It is unfinished. {reason}")

    def _require_nothing_further(self) -> None:
        for step in self._study.steps:
            if step not in self._reached:
                self._fail("It ran a step that the plan does not lead to.", step)

    def _compare_releases(self, state: StudyState) -> None:
        study = self._study
        if study.charter.study.census:
            if study.bodies(Close):
                self._fail("It made a release from a census.")
            elif (
                self._files.census.exists()
                and load_small(Census, self._files.census) != state.census
            ):
                self._fail("Its census is not what the sum gives.")
            return
        if not study.bodies(Close):
            self._skip("It has no release yet.")
        for close in study.bodies(Close):
            study.log.examined(Check.REPLAY)
            released = close.release.manifest
            expected = manifest_of(study.charter, state, released.files, released.version)
            if parts := _differences(_parts(released), _parts(expected)):
                self._fail(f"Its release is not what the sums give: {parts}.", self._reached[-1])

    def _fail(self, detail: str, step: Step | None = None) -> None:
        self._study.fail(Check.REPLAY, COORDINATOR, detail, step)

    def _skip(self, reason: str) -> None:
        self._study.log.skip(Check.REPLAY, f"Study {self._study.label}: {reason}")


def _parts(record: Request | Manifest) -> dict[str, object]:
    """The fields, with the nested ones that a reader would ask about brought to the top."""
    fields = record.model_dump()
    nested: dict[str, object] = fields.pop(
        "inputs" if isinstance(record, Request) else "calibration"
    )
    return {f"{name} ": value for name, value in nested.items()} | fields


def _differences(found: dict[str, object], expected: dict[str, object]) -> str:
    names = (name.strip() for name in found | expected if found.get(name) != expected.get(name))
    return ", ".join(f"wrong {_PLAIN_NAMES.get(name, name)}" for name in names)
