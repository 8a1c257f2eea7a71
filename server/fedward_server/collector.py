"""The coordinator's half of one secure sum: ready, mask, reveal."""

import time

from fedward_core.errors import FedwardError
from fedward_core.files import sha256, write_atomic
from fedward_core.messages import (
    Code,
    Compute,
    Context,
    Mask,
    Message,
    Refusal,
    Refused,
    Request,
    Reveal,
    Seed,
    Summed,
    Upload,
)
from fedward_core.packet import Packet
from fedward_core.ring import Ring
from fedward_server.conversation import BadReply, Conversation
from fedward_strategies.driver import Model, State, Total
from fedward_strategies.evidence import History, StudyFiles, read_evidence, stored_total
from fedward_strategies.secure_sum.cohort import Cohort, check_uploads, cohort_of
from fedward_strategies.secure_sum.fixed_point import Words, as_bytes, as_words, zeros
from fedward_strategies.secure_sum.masks import remove_self_masks

MAX_ATTEMPTS = 20
AFTER_RESTART = (Code.WEIGHTS_MISSING, Code.ATTEMPT_NOT_LIVE)
"""What a site says once it has lost its memory. A fresh attempt cures both."""


class Collector:
    def __init__(self, conversation: Conversation, files: StudyFiles, history: History) -> None:
        self._conversation = conversation
        self._ledger = conversation.ledger
        self._charter = conversation.charter
        self._files = files
        self._history = history
        self._held: dict[str, str] = {}
        """The hash of the weights that each site is known to hold."""

    def total(self, request: Request, state: State) -> Total:
        """The step's sum: from disk if it was ever finished, and otherwise from the sites."""
        if request.step in self._history.sums:
            return stored_total(self._files, self._history, request)
        started = time.monotonic()
        try:
            if decision := self._history.decisions.get(request.step):
                words = self._stored_uploads(decision, request.ring)
            else:
                decision, words = self._collect(request, state.model)
            self._reveal(decision, words)
        except Refusal as refusal:
            raise FedwardError(
                f"The sum for {request.step} failed. {refusal.detail}",
                "Check that every site runs the same version of fedward on the data it approved.",
            ) from refusal
        write_atomic(self._files.total(request.step), as_bytes(words))
        summed = Summed(
            context=decision.context,
            sites=tuple(sorted(decision.uploads)),
            total=sha256(as_bytes(words)),
            milliseconds=round(1000 * (time.monotonic() - started)),
        )
        self._ledger.append(summed)
        self._history.note(summed)
        return Total(request.ring, words)

    def _collect(self, request: Request, model: Model) -> tuple[Reveal, Words]:
        first = self._history.attempts.get(request.step, 0) + 1
        for attempt in range(first, first + MAX_ATTEMPTS):
            context = Context(
                charter=self._charter.digest(),
                step=request.step,
                attempt=attempt,
                input=request.digest(),
            )
            answers = self._ready(context, request, model)
            if answers is None:
                continue
            cohort = cohort_of(self._charter, context, answers)
            if collected := self._mask(cohort, answers, request.ring):
                return collected
        raise FedwardError(
            f"{MAX_ATTEMPTS} attempts at {request.step} were lost to sites that restarted.",
            "Find the site that keeps restarting, then resume the study.",
        )

    def _ready(self, context: Context, request: Request, model: Model) -> dict[str, Message] | None:
        """Every site's key or decline, or None if the attempt is void."""
        held = {site: self._held.get(site) for site in self._charter.sites}
        packets = {
            weights: self._compute_packet(context, request, model, weights)
            for weights in dict.fromkeys(held.values())
        }
        answers = {}
        for reply in self._conversation.ask({s: packets[held[s]] for s in held}, AFTER_RESTART):
            if isinstance(reply.message.body, Refused):
                self._held.pop(reply.site, None)
            else:
                self._held[reply.site] = model.digest
                answers[reply.site] = reply.message
        return answers if len(answers) == len(held) else None

    def _compute_packet(
        self, context: Context, request: Request, model: Model, held: str | None
    ) -> Packet:
        """Send the least that brings a site with the weights `held` up to date."""
        if held == model.digest:
            return self._ledger.send(Compute(context=context, request=request))
        if model.update and held == model.base:
            compute = Compute(context=context, request=request, update=model.update.ring)
            return self._ledger.send(compute, as_bytes(model.update.words))
        return self._ledger.send(Compute(context=context, request=request), as_bytes(model.weights))

    def _mask(
        self, cohort: Cohort, answers: dict[str, Message], ring: Ring
    ) -> tuple[Reveal, Words] | None:
        """Store every upload, adding each as it comes so that memory does not grow with sites."""
        packet = self._ledger.send(Mask(context=cohort.context, answers=answers))
        words = zeros(ring)
        uploads = {}
        for reply in self._conversation.ask(dict.fromkeys(cohort.keys, packet), AFTER_RESTART):
            if not isinstance(reply.message.body, Refused):
                words += as_words(ring, reply.payload)
                write_atomic(self._files.upload(cohort.context.step, reply.site), reply.payload)
                uploads[reply.site] = reply.message
        if len(uploads) < len(cohort.keys):
            return None
        check_uploads(self._charter, cohort, uploads)
        return Reveal(context=cohort.context, uploads=uploads), words

    def _stored_uploads(self, decision: Reveal, ring: Ring) -> Words:
        words = zeros(ring)
        for site, upload in decision.uploads.items():
            assert upload.entry.payload is not None, "its length was checked on arrival"
            path = self._files.upload(decision.context.step, site)
            words += as_words(ring, read_evidence(path, upload.entry.payload.sha256))
        return words

    def _reveal(self, decision: Reveal, words: Words) -> None:
        # Being in the ledger makes this message the durable decision: there is no way back.
        packet = self._ledger.send(decision)
        seeds = {}
        for reply in self._conversation.ask(dict.fromkeys(decision.uploads, packet)):
            upload = decision.uploads[reply.site].body
            assert isinstance(upload, Upload), "check_uploads saw to that"
            expected = Seed(context=upload.context, cohort=upload.cohort)
            if reply.message.body != expected or sha256(reply.payload) != upload.commitment:
                raise BadReply(reply.site, "It is not the seed that the site committed to.")
            write_atomic(self._files.seed(upload.context.step, reply.site), reply.payload)
            seeds[reply.site] = bytes(reply.payload)
        remove_self_masks(words, expected.cohort, seeds)
