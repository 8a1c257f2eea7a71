"""Everything that a party can say. A message is an entry of its sender's ledger.

So a message is durable before it is sent, and its hash is the sender's ledger head: whoever
keeps it holds proof against that ledger being cut short or rewritten.

    coordinator     site
    Open         -> Joined
    Compute      -> Ready | Declined      \\
    Mask         -> Upload                 > one secure sum
    Reveal       -> Seed                  /
    Close        -> Closed

A site may answer anything with Refused, and Compute or Close with Behind. Unasked, it sends only
DriftVerdict.
"""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from fedward_core.errors import FedwardError
from fedward_core.protocol.identity import is_signed_by
from fedward_core.protocol.ring import Ring
from fedward_core.records import Hex32, Record, Signature, SignedRecord, StoredRecord
from fedward_core.study.charter import MAX_SITES, Charter, SiteName
from fedward_core.study.release import SignedManifest

PROTOCOL = 2
"""Raise it whenever a message, a vector or the step from a sum to a model changes."""


def require_current_protocol(charter: Charter) -> None:
    """A study of another version can be read and audited, but neither approved nor run."""
    if charter.protocol != PROTOCOL:
        raise FedwardError(
            f"The study '{charter.study.name}' was launched under protocol version "
            f"{charter.protocol}, and this fedward runs version {PROTOCOL}.",
            "Upgrade fedward."
            if charter.protocol > PROTOCOL
            else "Its record stays readable. The coordinator must launch it again, with "
            "'fedward study launch STUDY_FILE' (for a simulation: another --out).",
        )


class Step(Record):
    """One secure sum in a study's plan."""

    stage: str = Field(pattern=r"^[a-z]{1,32}$")
    round: int = Field(1, ge=1, le=9999)

    def __str__(self) -> str:
        return f"{self.stage}-{self.round:04}"


class Request(StoredRecord):
    """What every site is asked to compute. Its digest is the step's input hash."""

    step: Step
    ring: Ring
    weights: Hex32
    inputs: dict[str, JsonValue] = Field(default_factory=dict)


class Context(Record):
    """Binds a message to one attempt at one step of one study."""

    charter: Hex32
    step: Step
    attempt: int = Field(ge=1)
    input: Hex32


class Code(StrEnum):
    """Why a site refused. Free text could name a patient, so only these leave it."""

    BAD_MESSAGE = "bad-message"
    NOT_APPROVED = "not-approved"
    PAUSED = "paused"
    DATA_UNUSABLE = "data-unusable"
    OUTSIDE_PLAN = "outside-plan"
    WEIGHTS_MISSING = "weights-missing"
    """Only in ledgers of protocol 1."""
    ATTEMPT_NOT_LIVE = "attempt-not-live"
    STEP_SPENT = "step-spent"
    BAD_COHORT = "bad-cohort"
    COHORT_TOO_SMALL = "cohort-too-small"
    UPLOADS_MISSING = "uploads-missing"
    OUT_OF_RANGE = "out-of-range"
    BAD_RELEASE = "bad-release"
    FORGED_SUM = "forged-sum"
    IMPLAUSIBLE_SUM = "implausible-sum"
    LABELS_DISAGREE = "labels-disagree"
    OMITTED_SITE = "omitted-site"
    DISK_FULL = "disk-full"
    SITE_FAULT = "site-fault"

    @property
    def is_final(self) -> bool:
        """Whether the site, having refused with this code, refuses the study for good."""
        return self in (Code.FORGED_SUM, Code.IMPLAUSIBLE_SUM, Code.LABELS_DISAGREE)


class Refusal(Exception):
    """A request breaks the protocol. `code` may leave the site; `detail` stays at home."""

    def __init__(self, code: Code, detail: str) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail


class Open(Record):
    """Offers a study. The payload is the backbone's published position embedding, if any."""

    kind: Literal["open"] = "open"
    charter: Charter
    base: SignedManifest | None = None
    """The release that a recalibration's charter names, which a new site has never seen."""
    singles_out: bool = False
    """Whether the other sites say that they summed their patients before, without this one."""


class Joined(Record):
    """The site has approved the study."""

    kind: Literal["joined"] = "joined"
    charter: Hex32
    key: Hex32 | None = None
    """An X25519 public key for this study, under which the site is dealt the study key."""
    omitted: dict[SiteName, Hex32] = Field(default_factory=dict, max_length=MAX_SITES)
    """Sites that only this study or only an earlier one has, and that subtraction would expose."""
    accepts_exposure: bool = False
    """The agreement that a site of the roster must give if another names it in `omitted`."""


class SumOrigin(Record):
    """Which sum a vector is. Its tag covers all of this."""

    context: Context
    cohort: Hex32
    sites: tuple[SiteName, ...]
    absent: tuple[SiteName, ...]


class PastSum(Record):
    """One sum in a payload, with its length in bytes."""

    origin: SumOrigin
    size: int = Field(gt=0)


class CatchUp(Record):
    """What a payload holds for a site's replay: the initial weights, then sums, end to end."""

    weights: bool = False
    backbone: Hex32 | None = None
    """If set, the weights come without the backbone of this hash, which the site may have kept."""
    first: int = Field(0, ge=0)
    """How many of the study's steps come before these."""
    steps: tuple[PastSum | None, ...] = ()
    """None stands for a step that was abandoned."""


class Compute(Record):
    """Asks a site for its vector. The payload is what `catch_up` lists."""

    kind: Literal["compute"] = "compute"
    context: Context
    request: Request
    catch_up: CatchUp = CatchUp()
    joined: dict[SiteName, "Message"] = Field(default_factory=dict)
    """In the study's first step: the Joined of each site, and of those omitted."""
    update: Ring | None = None
    """Only in ledgers of protocol 1."""


class Behind(Record):
    """The site's replay has not reached the message that it was sent."""

    kind: Literal["behind"] = "behind"
    charter: Hex32
    steps: int | None = Field(ge=0)
    """How many it has replayed. None: it lacks even the initial weights."""


class DealtKey(Record):
    """The study key, encrypted for each site by the first site of the roster."""

    dealer: Hex32
    sealed: dict[SiteName, Hex32]


class Ready(Record):
    """The site holds its vector, and is ready to mask it."""

    kind: Literal["ready"] = "ready"
    context: Context
    key: Hex32
    """An X25519 public key, made for this attempt alone."""
    study_key: DealtKey | None = None


class Declined(Record):
    """The site has no data for this stage."""

    kind: Literal["declined"] = "declined"
    context: Context


class Mask(Record):
    """Shows each site its cohort, and asks for its masked vector."""

    kind: Literal["mask"] = "mask"
    context: Context
    answers: dict[SiteName, "Message"]
    """Each site's Ready or Declined."""


class Upload(Record):
    """The payload is the masked vector."""

    kind: Literal["upload"] = "upload"
    context: Context
    cohort: Hex32
    commitment: Hex32
    """The hash of the self-mask seed."""


class Reveal(Record):
    """Shows each site that the whole cohort has uploaded, and asks for its seed."""

    kind: Literal["reveal"] = "reveal"
    context: Context
    uploads: dict[SiteName, "Message"]


class Seed(Record):
    """The payload is the self-mask seed, which so stays out of every ledger."""

    kind: Literal["seed"] = "seed"
    context: Context
    cohort: Hex32


class Close(Record):
    """The release. A site has its weights from its own replay; protocol 1 sent their file."""

    kind: Literal["close"] = "close"
    release: SignedManifest
    model_card: str
    catch_up: CatchUp = CatchUp()


class Closed(Record):
    """The site has checked the release against its replay, and stored it."""

    kind: Literal["closed"] = "closed"
    charter: Hex32
    witnessed: Hex32
    """The coordinator's ledger head, countersigned."""
    sums: tuple[Hex32, ...] = ()
    """The hash of each sum that the site verified, in order."""


class Refused(Record):
    """The site will not do as a message asks."""

    kind: Literal["refused"] = "refused"
    code: Code
    request: Hex32
    """The hash of the refused message."""


class DriftVerdict(Record):
    """Of the site's recent patients, under this study's release. Only if its policy allows."""

    kind: Literal["verdict"] = "verdict"
    charter: Hex32
    verdict: Literal["stable", "watch", "drift", "too_few"]


class Approved(Record):
    """Never sent: a site's record of its consent."""

    kind: Literal["approved"] = "approved"
    charter: Hex32


class Received(Record):
    """Never sent: a party's record of another's message."""

    kind: Literal["received"] = "received"
    message: "Message"


class Summed(Record):
    """Never sent: the coordinator's record of a finished sum."""

    kind: Literal["summed"] = "summed"
    context: Context
    sites: tuple[SiteName, ...]
    absent: tuple[SiteName, ...] = ()
    """Those that neither contributed nor declined."""
    total: Hex32
    milliseconds: int


class Abandoned(Record):
    """Never sent: the coordinator's record that it gave up a step after choosing to reveal it."""

    kind: Literal["abandoned"] = "abandoned"
    context: Context
    missing: tuple[SiteName, ...]
    """Those whose seeds never came."""


class Pruned(Record):
    """Never sent: the coordinator's record that it deletes a study's uploads and seeds."""

    kind: Literal["pruned"] = "pruned"
    charter: Hex32
    sums: tuple[Step, ...] = ()
    """The steps whose sums go too."""


class Restored(Record):
    """Never sent: a site's record that its home came from a backup, and lost its latest entries.

    This entry's number skips those, so that no number is ever signed twice.
    """

    kind: Literal["restored"] = "restored"
    summary: Hex32
    """The hash of the lost home's last summary."""


SiteBody = Joined | Behind | Ready | Declined | Upload | Seed | Closed | Refused | DriftVerdict
CoordinatorBody = Open | Compute | Mask | Reveal | Close
Body = SiteBody | CoordinatorBody | Approved | Received | Summed | Abandoned | Pruned | Restored


class Payload(Record):
    """The hash and length of the bulk bytes that travel with a message."""

    sha256: Hex32
    size: int = Field(gt=0)


class Entry(SignedRecord):
    """One line of a party's ledger: a message's body, chained to the line before."""

    TAG = "Entry"

    format: Literal[1] = 1
    author: Hex32
    number: int = Field(ge=0)
    previous: Hex32 | None
    time: str = Field(max_length=40)
    body: Annotated[Body, Field(discriminator="kind")]
    payload: Payload | None


class Message(Record):
    """A ledger entry with its author's signature."""

    entry: Entry
    signature: Signature

    @property
    def body(self) -> Body:
        return self.entry.body

    def is_from(self, public_key: str) -> bool:
        return self.entry.author == public_key and is_signed_by(
            public_key, self.entry, self.signature
        )
