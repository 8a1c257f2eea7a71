"""A site's part in one approved study. It answers only what its own replay leads to."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, Protocol

from fedward_client.consent.approval import still_consenting
from fedward_client.consent.overlap import omitted_sites
from fedward_client.consortium.backbones import BackboneStore
from fedward_client.home import SiteHome
from fedward_client.protocol.replay import Position, Replay
from fedward_client.protocol.secure_sum import SumContributor
from fedward_client.protocol.study_key import StudyKey
from fedward_core.errors import InputError
from fedward_core.files import Bytes
from fedward_core.protocol.messages import (
    Behind,
    CatchUp,
    Close,
    Closed,
    Code,
    Compute,
    DealtKey,
    Declined,
    Ready,
    Refusal,
    Request,
    Step,
)
from fedward_core.records import Hex32, Record
from fedward_core.study.charter import Charter
from fedward_core.study.recalibration import read_base
from fedward_core.study.release import Release, verified_release, write_release
from fedward_strategies.driver import StudyState, SumResult
from fedward_strategies.evidence import manifest_of, release_files
from fedward_strategies.secure_sum.cohort import agrees_to_exposure
from fedward_strategies.secure_sum.fixed_point import Vector


class Work(Protocol):
    """What touches patients' data. Only `SumContributor` ever sees the vectors."""

    def vector(self, request: Request, state: StudyState) -> Vector | None: ...

    def finish(self, release: Release, state: StudyState) -> None:
        """Work out what stays at the site: its own thresholds, results and drift reference."""


class Ending(Record):
    """How a study ended at this site: with a final refusal, or with the sums that it verified."""

    format: Literal[1] = 1
    code: Code | None = None
    detail: str = ""
    sums: tuple[Hex32, ...] = ()


class Participant:
    """Holds one study's replay, and passes the requests that follow from it to the site's work."""

    def __init__(self, charter: Charter, home: SiteHome, work: Work, stamp: str) -> None:
        self._digest = charter.digest()
        folder, site = home.study(self._digest), home.member().name
        self._key = StudyKey(charter, site, home.identity(), folder.steps / "study.key")
        self.contributor = SumContributor(charter, site, folder.steps, stamp, self._key)
        self.work = work
        self._home = home
        self._charter = charter
        self._folder = folder
        self._ending = folder.steps / "ending.json"
        self._replay = Replay(
            charter, read_base(charter, folder.path), BackboneStore(home.backbones)
        )
        asked = map(Request.load, folder.steps.glob("*.request.json"))
        self._asked = {request.step: request.digest() for request in asked}

    def compute(self, message: Compute, payload: Bytes) -> Ready | Declined | Behind:
        request, context = message.request, message.context
        if (context.step, context.input) != (request.step, request.digest()):
            raise Refusal(Code.BAD_MESSAGE, "The request is not the one that its context names.")
        with self._ending_on_final_refusal():
            position = self._caught_up(message.catch_up, payload)
            if position is None or self._is_before(position, request.step):
                return self._behind()
            expected = position.request
            if expected is None or expected.digest() != context.input:
                raise Refusal(
                    Code.OUTSIDE_PLAN,
                    f"The request for {request.step} does not follow from the sums so far.",
                )
            dealt = None if self._replay.steps else self._begin(message)
            self._pin(expected)
            answer = self.contributor.ready(
                context, expected.ring, lambda: self.work.vector(expected, position.state)
            )
        return answer.model_copy(update={"study_key": dealt}) if dealt else answer

    def close(self, message: Close, payload: Bytes, witnessed: str) -> Closed | Behind:
        if self._folder.has_release():
            if self._folder.manifest() != message.release.manifest:
                raise Refusal(Code.BAD_RELEASE, "The study already has another release.")
        else:
            with self._ending_on_final_refusal():
                position = self._caught_up(message.catch_up, payload)
                if position is None or position.request:
                    return self._behind()
                self._accept(message, position.state)
        sums = Ending.load(self._ending).sums
        return Closed(charter=self._digest, witnessed=witnessed, sums=sums)

    def _begin(self, message: Compute) -> DealtKey | None:
        """The first request shows that everyone has agreed, those who are left out too."""
        for site, key in omitted_sites(self._home, self._digest).items():
            if not agrees_to_exposure(message.joined, site, key, self._charter):
                raise Refusal(
                    Code.OMITTED_SITE,
                    f"The study and an earlier one differ by {site}, which has not agreed to that.",
                )
        return self._key.deal(message.joined)

    def _accept(self, message: Close, state: StudyState) -> None:
        manifest = message.release.manifest
        if manifest != manifest_of(self._charter, state, manifest.files, manifest.version):
            raise Refusal(Code.BAD_RELEASE, "The release is not what the sums give.")
        files = release_files(self._charter, state, message.model_card)
        try:
            release = verified_release(message.release, files)
        except InputError as error:
            raise Refusal(Code.BAD_RELEASE, error.cause) from error
        self.work.finish(release, state)
        self.contributor.tidy()
        Ending(sums=tuple(self._replay.sums)).save(self._ending)
        with still_consenting(self._home, self._folder):
            write_release(self._folder.release, message.release, files)

    @contextmanager
    def _ending_on_final_refusal(self) -> Iterator[None]:
        """Otherwise a coordinator could try forgery after forgery."""
        if self._ending.exists() and (ending := Ending.load(self._ending)).code:
            raise Refusal(ending.code, ending.detail)
        try:
            yield
        except Refusal as refusal:
            if refusal.code.is_final:
                Ending(code=refusal.code, detail=refusal.detail).save(self._ending)
                self.contributor.tidy()
                self._folder.erase_noise()
            raise

    def _caught_up(self, sent: CatchUp, payload: Bytes) -> Position | None:
        self._replay.catch_up(sent, memoryview(payload).cast("B"), self._key.read, self._check)
        return self._replay.position

    def _check(self, request: Request, total: SumResult | None) -> None:
        self._require_same(request)
        if total:
            self.contributor.require_plausible(request.step, total)

    def _behind(self) -> Behind:
        steps = self._replay.steps if self._replay.position else None
        return Behind(charter=self._digest, steps=steps)

    def _is_before(self, position: Position, step: Step) -> bool:
        if step.round > dict(self._charter.plan).get(step.stage, 0):
            raise Refusal(Code.OUTSIDE_PLAN, f"The approved plan has no {step}.")
        return bool(position.request and self._place(position.request.step) < self._place(step))

    def _place(self, step: Step) -> tuple[int, int]:
        return [stage for stage, _ in self._charter.plan].index(step.stage), step.round

    def _pin(self, request: Request) -> None:
        """One request for each step, and no step back, fixed before any data is touched.

        Under a smaller quorum, a coordinator could tell a restarted site another history.
        """
        self._require_same(request)
        step = request.step
        if step in self._asked:
            return
        if self._folder.has_release():
            raise Refusal(Code.OUTSIDE_PLAN, "The study is over.")
        if self._asked and self._place(step) < max(map(self._place, self._asked)):
            raise Refusal(Code.OUTSIDE_PLAN, f"The study has gone past {step}.")
        request.save(self._folder.steps / f"{step}.request.json")
        self._asked[step] = request.digest()

    def _require_same(self, request: Request) -> None:
        if self._asked.get(request.step) not in (None, request.digest()):
            raise Refusal(Code.OUTSIDE_PLAN, f"{request.step} was first asked with another input.")
