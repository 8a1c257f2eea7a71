"""The coordinator's half of one secure sum: ready, mask, reveal."""

import time

from fedward_core.errors import FedwardError
from fedward_core.files import sha256, write_atomic
from fedward_core.protocol.messages import (
    Abandoned,
    Code,
    Compute,
    Context,
    Declined,
    Mask,
    Message,
    Ready,
    Refusal,
    Refused,
    Request,
    Reveal,
    Seed,
    Step,
    Summed,
    Upload,
)
from fedward_core.protocol.ring import Ring
from fedward_server.protocol.catch_up import SumRelay
from fedward_server.protocol.session import Reply, Session
from fedward_strategies.driver import Skippable, SumResult
from fedward_strategies.evidence import History, StudyFiles, read_evidence, stored_total
from fedward_strategies.recipes import stages_of
from fedward_strategies.secure_sum.cohort import Cohort, check_uploads, cohort_of, quorum_for
from fedward_strategies.secure_sum.fixed_point import Words, as_bytes, as_words, zeros
from fedward_strategies.secure_sum.masks import remove_self_masks

MAX_ATTEMPTS = 20
AFTER_RESTART = (Code.ATTEMPT_NOT_LIVE,)
"""What a site says once it has lost its memory. A fresh attempt cures it."""


class SumCollector:
    """Runs each sum of one study with the sites, and stores its evidence."""

    def __init__(
        self, session: Session, files: StudyFiles, history: History, relay: SumRelay
    ) -> None:
        self._session = session
        self._ledger = session.ledger
        self._charter = session.charter
        self._files = files
        self._history = history
        self._relay = relay
        self._digest = self._charter.digest()
        stages = stages_of(self._charter)
        self._skippable = {s.name: s.rounds for s in stages if isinstance(s, Skippable)}

    def total(self, request: Request) -> SumResult | None:
        """The step's sum: from disk if it was ever finished, and otherwise from the sites.

        None if the step was abandoned.
        """
        if request.step in self._history.sums or request.step in self._history.abandoned:
            return stored_total(self._files, self._history, request)
        started = time.monotonic()
        try:
            if decision := self._history.decisions.get(request.step):
                words = self._stored_uploads(decision, request.ring)
            else:
                decision, words = self._collect(request)
            missing = self._reveal(decision, words)
        except Refusal as refusal:
            raise FedwardError(
                f"The sum for {request.step} failed. {refusal.detail}",
                "Check that every site runs the same version of fedward on the data it approved.",
            ) from refusal
        if missing:
            self._record(Abandoned(context=decision.context, missing=missing))
            return None
        write_atomic(self._files.total(request.step), as_bytes(words), cached=False)
        summed = Summed(
            context=decision.context,
            sites=tuple(sorted(decision.uploads)),
            absent=self._history.absent[request.step],
            total=sha256(as_bytes(words)),
            milliseconds=round(1000 * (time.monotonic() - started)),
        )
        self._record(summed)
        self._relay.keep(request.step, as_bytes(words))
        return SumResult(request.ring, words, summed.absent)

    def _record(self, outcome: Summed | Abandoned) -> None:
        self._ledger.append(outcome)
        self._history.note(outcome)

    def _collect(self, request: Request) -> tuple[Reveal, Words]:
        first = self._history.attempts.get(request.step, 0) + 1
        for attempt in range(first, first + MAX_ATTEMPTS):
            context = Context(
                charter=self._digest,
                step=request.step,
                attempt=attempt,
                input=request.digest(),
            )
            answers = self._ready(context, request)
            if answers is None:
                continue
            cohort = cohort_of(self._charter, context, answers)
            if collected := self._mask(cohort, answers, request.ring):
                return collected
        raise FedwardError(
            f"{MAX_ATTEMPTS} attempts at {request.step} were lost to sites that restarted or left.",
            "Find the site that keeps doing so, then resume the study.",
        )

    def _ready(self, context: Context, request: Request) -> dict[str, Message] | None:
        """The keys and declines of enough sites, or None if the attempt is void."""
        joined = {} if self._history.outcomes else self._history.joined
        compute = Compute(context=context, request=request, joined=joined)

        def is_answer(reply: Reply) -> bool:
            body = reply.message.body
            return isinstance(body, Ready | Declined) and body.context == context

        unanswered = list(self._charter.sites)
        answers: dict[str, Message] = {}
        spare, is_void = self._spare(context.step), False
        while True:
            for reply in self._relay.ask(unanswered, compute, is_answer, spare, AFTER_RESTART):
                unanswered.remove(reply.site)
                if isinstance(reply.message.body, Refused):
                    is_void = True
                else:
                    answers[reply.site] = reply.message
            if is_void:
                return None
            keys = sum(isinstance(answer.body, Ready) for answer in answers.values())
            if keys >= self._charter.min_cohort or not unanswered:
                return answers
            # Declines made up the quorum, so the cohort needs one of those who are away.
            spare = len(unanswered) - 1

    def _spare(self, step: Step) -> int:
        return len(self._charter.sites) - quorum_for(self._charter, step)

    def _mask(
        self, cohort: Cohort, answers: dict[str, Message], ring: Ring
    ) -> tuple[Reveal, Words] | None:
        """Store every upload, adding each as it comes so that memory does not grow with sites."""
        mask, step = Mask(context=cohort.context, answers=answers), cohort.context.step
        packets = dict.fromkeys(cohort.keys, self._ledger.send(mask))
        self._history.note(mask)
        words = zeros(ring, tagged=True)
        expected = (cohort.context, cohort.digest(), words.nbytes)

        def is_upload(reply: Reply) -> bool:
            body, size = reply.message.body, memoryview(reply.payload).nbytes
            return isinstance(body, Upload) and (body.context, body.cohort, size) == expected

        for site in self._charter.sites.keys() - cohort.keys.keys():
            self._files.upload(step, site).unlink(missing_ok=True)  # of a void attempt
        uploads = {}
        for reply in self._session.ask(packets, is_upload, self._spare(step), AFTER_RESTART):
            if not isinstance(reply.message.body, Refused):
                words += as_words(ring, reply.payload, tagged=True)
                write_atomic(self._files.upload(step, reply.site), reply.payload, cached=False)
                uploads[reply.site] = reply.message
        if len(uploads) < len(cohort.keys):
            return None
        check_uploads(self._charter, cohort, uploads)
        return Reveal(context=cohort.context, uploads=uploads), words

    def _stored_uploads(self, decision: Reveal, ring: Ring) -> Words:
        words = zeros(ring, tagged=True)
        for site, upload in decision.uploads.items():
            assert upload.entry.payload is not None, "its length was checked on arrival"
            path = self._files.upload(decision.context.step, site)
            words += as_words(ring, read_evidence(path, upload.entry.payload.sha256), tagged=True)
        return words

    def _reveal(self, decision: Reveal, words: Words) -> tuple[str, ...]:
        """Unmask `words`, or else give the sites whose seeds are missing."""
        step = decision.context.step
        uploads = {s: m.body for s, m in decision.uploads.items() if isinstance(m.body, Upload)}
        cohort = next(iter(uploads.values())).cohort

        def is_seed(reply: Reply) -> bool:
            is_committed = sha256(reply.payload) == uploads[reply.site].commitment
            return is_committed and reply.message.body == Seed(
                context=decision.context, cohort=cohort
            )

        # Being in the ledger makes this message the durable decision: there is no way back.
        packets = dict.fromkeys(uploads, self._ledger.send(decision))
        self._history.note(decision)
        spare = self._spare(step) if self._may_lose(step) else 0
        seeds = {}
        for reply in self._session.ask(packets, is_seed, spare):
            write_atomic(self._files.seed(step, reply.site), reply.payload)
            seeds[reply.site] = bytes(reply.payload)
        if missing := tuple(sorted(uploads.keys() - seeds.keys())):
            return missing
        remove_self_masks(words, cohort, seeds)
        return ()

    def _may_lose(self, step: Step) -> bool:
        """A stage may skip any of its rounds, but not all of them."""
        has_summed = any(summed.stage == step.stage for summed in self._history.sums)
        rounds = self._skippable.get(step.stage)
        return rounds is not None and (has_summed or step.round < rounds)
