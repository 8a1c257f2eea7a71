"""Checks 4 and 5: the stored uploads and seeds, and the sums that they give."""

from pathlib import Path

import numpy as np

from fedward_core.files import sha256
from fedward_core.protocol.messages import (
    Abandoned,
    Closed,
    Compute,
    Message,
    Pruned,
    Refusal,
    Reveal,
    Seed,
    Step,
    Summed,
    Upload,
)
from fedward_core.protocol.ring import Ring
from fedward_strategies.audit.results import COORDINATOR, Check
from fedward_strategies.audit.safe_read import fault_of, read_signed
from fedward_strategies.audit.transcript import Transcript
from fedward_strategies.driver import SumResult
from fedward_strategies.evidence import StudyFiles
from fedward_strategies.secure_sum.fixed_point import Words, as_bytes, as_words, size_in_bytes
from fedward_strategies.secure_sum.masks import SEED_BYTES, remove_self_masks


def check_commitments(study: Transcript) -> None:
    """Check 4, as far as the ledger alone goes: a seed's signed hash is its commitment."""
    for step in study.steps:
        commitments = {(s, u.context): u.commitment for s, u in study.signed(Upload, step)}
        for message in study.messages(step):
            if isinstance(message.body, Seed):
                site, payload = study.parties[message.entry.author], message.entry.payload
                if not payload or payload.sha256 != commitments.get((site, message.body.context)):
                    detail = "It revealed another seed than the one that it committed to."
                    study.fail(Check.UPLOADS, site, detail, step)


def check_verified_sums(study: Transcript) -> None:
    """Check 5, as far as the coordinator's ledger goes: its sums are those that sites verified."""
    recorded = tuple(each.total for step in study.steps for each in study.bodies(Summed, step))
    for site, closed in study.signed(Closed) if study.charter.has_tags else ():
        if closed.sums != recorded:
            detail = f"The sums that it recorded are not those that {site} verified."
            study.fail(Check.SUMS, COORDINATOR, detail)


class Sums:
    """Recomputes one study's sums from its uploads, one step at a time."""

    def __init__(self, study: Transcript, files: StudyFiles) -> None:
        self._study = study
        self._files = files
        self._is_pruned = bool(study.bodies(Pruned))
        self._pruned_sums = {step for pruned in study.bodies(Pruned) for step in pruned.sums}
        self._witnessed = {total for closed in study.bodies(Closed) for total in closed.sums}
        self._tagged = study.charter.has_tags
        self._unchecked = dict.fromkeys(study.steps)

    def total(self, step: Step) -> SumResult | None:
        """The step's sum: from the uploads if they allow, and else as it was stored."""
        study = self._study
        self._unchecked.pop(step, None)
        reveal = next(iter(study.bodies(Reveal, step)), None)
        if reveal is None:
            return None
        summed = next(iter(study.bodies(Summed, step)), None)
        asked = [c.request.ring for c in study.bodies(Compute, step) if c.context == reveal.context]
        if not asked:
            study.fail(Check.SUMS, COORDINATOR, "It revealed a sum that it never asked for.", step)
            return None
        ring = asked[0]
        words = self._add_uploads(reveal, ring)
        if summed is None:
            if not study.bodies(Abandoned, step):
                self._skip(Check.SUMS, f"The sum for {step} was begun and never finished.")
            return None
        words = self._unmasked(reveal, words)
        if words is None:
            self._skip(Check.SUMS, "A sum needs all its uploads and seeds.")
        else:
            study.log.examined(Check.SUMS)
            if sha256(as_bytes(words)) != summed.total:
                detail = "The sum that it recorded is not what the cohort's uploads add up to."
                study.fail(Check.SUMS, COORDINATOR, detail, step)
        path = self._files.total(step)
        if words is None and step in self._pruned_sums and not path.exists():
            self._skip(
                Check.REPLAY,
                "Its calibration and test histograms were pruned, as the ledger records, so its "
                "thresholds, baselines and test figures cannot be checked.",
            )
            return None
        stored = read_signed(path, summed.total, size_in_bytes(ring, tagged=self._tagged))
        if stored is None:
            study.fail(Check.SUMS, COORDINATOR, fault_of(path), step)
        elif words is None:
            if summed.total in self._witnessed:
                study.log.note(
                    Check.REPLAY, "Sums that check 5 lacks are those that sites verified."
                )
            else:
                self._skip(Check.REPLAY, "It replays from stored sums, for which no site vouches.")
            words = as_words(ring, stored, tagged=self._tagged)
        return None if words is None else SumResult(ring, words, summed.absent)

    def was_pruned(self, step: Step) -> bool:
        return step in self._pruned_sums

    def check_the_rest(self) -> None:
        """The steps that a replay did not reach."""
        for step in list(self._unchecked):
            self.total(step)

    def _add_uploads(self, reveal: Reveal, ring: Ring) -> Words | None:
        step = reveal.context.step
        words, added = None, 0
        for site, message in reveal.uploads.items():
            if upload := self._upload(step, site, message, ring):
                vector = as_words(ring, upload, tagged=self._tagged)
                words = vector.copy() if words is None else np.add(words, vector, out=words)
                added += 1
        return words if added == len(reveal.uploads) else None

    def _upload(self, step: Step, site: str, message: Message, ring: Ring) -> bytes | None:
        payload = message.entry.payload
        if not payload or payload.size != size_in_bytes(ring, tagged=self._tagged):
            detail = f"It accepted an upload from {site} that is not as long as the ring says."
            self._study.fail(Check.UPLOADS, COORDINATOR, detail, step)
            return None
        return self._read(step, self._files.upload(step, site), payload.sha256, payload.size)

    def _unmasked(self, reveal: Reveal, words: Words | None) -> Words | None:
        step = reveal.context.step
        seeds, cohort = {}, ""
        for site, message in reveal.uploads.items():
            if isinstance(upload := message.body, Upload):
                path, cohort = self._files.seed(step, site), upload.cohort
                if seed := self._read(step, path, upload.commitment, SEED_BYTES):
                    seeds[site] = seed
        if words is None or len(seeds) < len(reveal.uploads):
            return None
        try:
            remove_self_masks(words, cohort, seeds)
        except Refusal:
            detail = "It recorded a sum although the masks of these uploads do not cancel."
            self._study.fail(Check.SUMS, COORDINATOR, detail, step)
            return None
        return words

    def _read(self, step: Step, path: Path, digest: str, size: int) -> bytes | None:
        if self._is_pruned and not path.exists():
            self._skip(Check.UPLOADS, "Its uploads and seeds were pruned, as the ledger records.")
            return None
        self._study.log.examined(Check.UPLOADS)
        content = read_signed(path, digest, size)
        if content is None:
            self._study.fail(Check.UPLOADS, COORDINATOR, fault_of(path), step)
        return content

    def _skip(self, check: Check, reason: str) -> None:
        self._study.log.skip(check, f"Study {self._study.label}: {reason}")
