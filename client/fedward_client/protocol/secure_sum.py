"""The site's half of a secure sum: ready, mask, reveal.

A site holds one live attempt per step. Joining another erases the old seed, and a step whose
seed was revealed joins no other. Otherwise a coordinator could have the sum of ABCD and that of
ABC, and subtract.
"""

import math
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedward_client.protocol.gate import MaskedUpload, RevealedSeed
from fedward_client.protocol.study_key import StudyKey
from fedward_core.files import sha256, write_atomic
from fedward_core.protocol.messages import (
    Code,
    Context,
    Declined,
    Mask,
    Ready,
    Refusal,
    Reveal,
    Seed,
    Step,
    SumOrigin,
    Upload,
)
from fedward_core.protocol.ring import Ring
from fedward_core.records import Hex32, Record
from fedward_core.study.charter import Charter
from fedward_strategies.driver import SumResult
from fedward_strategies.secure_sum.averaging import length_of_change, trained_places
from fedward_strategies.secure_sum.cohort import Cohort, absent_from, check_uploads, cohort_of
from fedward_strategies.secure_sum.fixed_point import (
    Vector,
    Words,
    as_bytes,
    as_words,
    encode,
    length_of,
)
from fedward_strategies.secure_sum.masks import SEED_BYTES, add_masks
from fedward_strategies.secure_sum.tags import add_tag

MAX_SUM_TO_OWN = 100
"""How many times as long as a site's own update an average may be. Honest runs stay under 10."""


class Masking(Record):
    """The one cohort for which a site has masked in an attempt, and the seed of its self mask."""

    cohort: Cohort
    seed: Hex32


class Attempt(Record):
    """All that a site must remember of a step across a restart."""

    format: Literal[1] = 1
    context: Context
    key: Hex32 | None
    """The public key that the site gave, or None if it declined."""
    stamp: str
    masking: Masking | None = None
    spent: bool = False
    length: float = 0
    """Of the site's own update, in a ring that averages."""


class SumContributor:
    """Takes one site through the three messages of each sum, and keeps its attempts on disk."""

    def __init__(
        self, charter: Charter, site: str, folder: Path, stamp: str, study_key: StudyKey
    ) -> None:
        """`stamp` changes with the site's patients. No vector from before then is ever sent."""
        self.stamp = stamp
        self._charter = charter
        self._site = site
        self._folder = folder
        self._study_key = study_key
        # The private key lives in memory only, and goes once it has been used.
        self._unmasked: tuple[Context, X25519PrivateKey, Words] | None = None

    def ready(
        self, context: Context, ring: Ring, compute: Callable[[], Vector | None]
    ) -> Ready | Declined:
        attempt = self._load(context.step)
        if attempt and attempt.spent:
            raise Refusal(Code.STEP_SPENT, f"{context.step} has already been revealed.")
        if attempt is None or attempt.context.attempt < context.attempt:
            attempt = self._join(context, ring, compute, attempt)
        elif attempt.context != context:
            raise Refusal(Code.ATTEMPT_NOT_LIVE, f"Another attempt at {context.step} is live.")
        self._require_current(attempt)
        return Ready(context=context, key=attempt.key) if attempt.key else Declined(context=context)

    def mask(self, request: Mask) -> MaskedUpload:
        context = request.context
        attempt = self._live(context)
        if attempt.spent:
            raise Refusal(Code.STEP_SPENT, f"{context.step} has already been revealed.")
        self._require_current(attempt)
        cohort = cohort_of(self._charter, context, request.answers)
        if attempt.key is None or cohort.keys.get(self._site) != attempt.key:
            raise Refusal(Code.BAD_COHORT, "The cohort does not hold this site's key.")
        if attempt.masking:
            if attempt.masking.cohort != cohort:
                raise Refusal(Code.BAD_COHORT, "This attempt already has another cohort.")
            seed = bytes.fromhex(attempt.masking.seed)
            upload = memoryview(self._path(context.step, "upload").read_bytes())
        else:
            seed = secrets.token_bytes(SEED_BYTES)
            self._study_key.receive(request.answers)
            upload = self._masked(cohort, absent_from(self._charter, request.answers), seed)
            write_atomic(self._path(context.step, "upload"), upload)
            masking = Masking(cohort=cohort, seed=seed.hex())
            self._save(attempt.model_copy(update={"masking": masking}))
        body = Upload(context=context, cohort=cohort.digest(), commitment=sha256(seed))
        return MaskedUpload(body, upload)

    def reveal(self, request: Reveal) -> RevealedSeed:
        attempt = self._live(request.context)
        if attempt.masking is None:
            raise Refusal(Code.UPLOADS_MISSING, "This site has not uploaded in this attempt.")
        cohort = attempt.masking.cohort
        check_uploads(self._charter, cohort, request.uploads)
        self._save(attempt.model_copy(update={"spent": True}))
        self._path(request.context.step, "upload").unlink(missing_ok=True)
        self._vector_path(request.context).unlink(missing_ok=True)
        body = Seed(context=request.context, cohort=cohort.digest())
        return RevealedSeed(body, bytes.fromhex(attempt.masking.seed))

    def require_plausible(self, step: Step, total: SumResult) -> None:
        """The masks hide a site that sends garbage within the ring's range. Its sum does not."""
        attempt = self._load(step) if total.ring.averages else None
        if attempt is None or not attempt.length:
            return
        length, sites = length_of_change(total), len(self._charter.sites)
        segments = (total.ring.segments[place] for place in trained_places(total.ring))
        rounding = math.hypot(*(each.error_bound(sites) * each.length**0.5 for each in segments))
        if length > MAX_SUM_TO_OWN * attempt.length + rounding:
            raise Refusal(
                Code.IMPLAUSIBLE_SUM,
                f"The sum for {step} is {length / attempt.length:.3g} times as long as this "
                "site's own update, so some site's training has gone wrong.",
            )

    def tidy(self) -> None:
        """Remove what is left of steps that went on without this site, and of killed writes."""
        self._remove("*.vector")
        self._remove("*.upload")
        self._remove(".*.draft")

    def _remove(self, pattern: str) -> None:
        for path in self._folder.glob(pattern):
            path.unlink()

    def _require_current(self, attempt: Attempt) -> None:
        if attempt.stamp != self.stamp:
            raise Refusal(Code.ATTEMPT_NOT_LIVE, "The site's patients changed during the attempt.")

    def _join(
        self,
        context: Context,
        ring: Ring,
        compute: Callable[[], Vector | None],
        earlier: Attempt | None,
    ) -> Attempt:
        """The vector is stored, so that a void attempt costs no second round, and no new noise."""
        self._unmasked = None
        path, words, length = self._vector_path(context), None, earlier.length if earlier else 0.0
        if path.exists():
            words = as_words(ring, path.read_bytes(), tagged=True).copy()
        else:
            self._remove("*.vector")
            if (vector := compute()) is not None:
                words = encode(ring, vector, tagged=True)
                places = trained_places(ring) if ring.averages else []
                length = length_of(vector[place].values for place in places)
                write_atomic(path, as_bytes(words), private=True)
        public_key = None
        if words is not None:
            key = X25519PrivateKey.generate()
            public_key = key.public_key().public_bytes_raw().hex()
            self._unmasked = (context, key, words)
        attempt = Attempt(context=context, key=public_key, stamp=self.stamp, length=length)
        self._save(attempt)
        return attempt

    def _masked(self, cohort: Cohort, absent: tuple[str, ...], seed: bytes) -> memoryview:
        if self._unmasked is None or self._unmasked[0] != cohort.context:
            raise Refusal(Code.ATTEMPT_NOT_LIVE, "The attempt's key was lost in a restart.")
        (_, key, words), self._unmasked = self._unmasked, None
        sites = tuple(sorted(cohort.keys))
        origin = SumOrigin(
            context=cohort.context, cohort=cohort.digest(), sites=sites, absent=absent
        )
        add_tag(words, self._study_key.read(), origin, self._site)
        add_masks(words, self._site, key, cohort, seed)
        return as_bytes(words)

    def _live(self, context: Context) -> Attempt:
        attempt = self._load(context.step)
        if attempt is None or attempt.context != context:
            raise Refusal(Code.ATTEMPT_NOT_LIVE, f"That attempt at {context.step} is not live.")
        return attempt

    def _load(self, step: Step) -> Attempt | None:
        path = self._path(step, "json")
        return Attempt.load(path) if path.exists() else None

    def _save(self, attempt: Attempt) -> None:
        attempt.save(self._path(attempt.context.step, "json"), private=True)

    def _vector_path(self, context: Context) -> Path:
        return self._path(context.step, f"{context.input}.{self.stamp[:16]}.vector")

    def _path(self, step: Step, suffix: str) -> Path:
        return self._folder / f"{step}.{suffix}"
