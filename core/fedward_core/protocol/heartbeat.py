"""What a site says of itself between messages, in the headers of each request that it makes.

A heartbeat only tells the coordinator whom to wait for and when to ask again. No sum rests on it,
so it is in no ledger, and a site can idle for years without its ledger growing.
"""

from enum import StrEnum
from typing import Annotated

from pydantic import Field, StringConstraints

from fedward_core.errors import FedwardError
from fedward_core.protocol.messages import Message
from fedward_core.records import Hex32, Record

PROTOCOL_HEADER = "fedward-protocol"
HEARTBEAT_HEADER = "fedward-pulse"
HOME_HEADER = "fedward-home"
SILENT_SECONDS = 16.0
"""Three heartbeats missed."""
MAX_HEARTBEAT_BYTES = 4096
MAX_OFFERS = 32
"""How many unapproved studies a site keeps. A further one displaces the oldest."""

StudyId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]


class Activity(StrEnum):
    """What a running site is doing."""

    IDLE = "idle"
    WORKING = "working"
    STALLED = "stalled"
    """At work, and with no progress for a long time."""
    PAUSED = "paused"


class Heartbeat(Record):
    """A site's state, as each of its requests reports it."""

    activity: Activity = Activity.IDLE
    quarters: int = Field(0, ge=0, le=3)
    """Of the task in hand. Finer steps would count the site's batches."""
    unapproved: tuple[StudyId, ...] = Field((), max_length=MAX_OFFERS)
    """Studies that the site has refused for want of approval, and still would."""
    declined: tuple[StudyId, ...] = Field((), max_length=MAX_OFFERS)
    """Those of them to which it has said no."""
    shared: Message | None = None
    """Its latest drift verdict, as its ledger has it, if its policy shares that."""


class HomeClaim(Record):
    """One process's claim to be the site, with an encrypted summary of its home."""

    process: str = Field(pattern=r"^[0-9a-f]{32}$")
    sealed: str = Field(max_length=MAX_HEARTBEAT_BYTES)
    """Only the site can read it, and it differs every time."""
    replaces: Hex32 | None = None
    """The hash of another process's last claim, which this one has checked its home against."""


class EarlierClaim(Record):
    """The coordinator's answer to a process that is not the one it last heard from."""

    claim: HomeClaim
    is_live: bool


def version_mismatch(site: str, theirs: int, coordinators: int) -> FedwardError:
    """`site` begins a sentence, as in "This site"."""
    who = site if theirs < coordinators else "The coordinator"
    return FedwardError(
        f"{site} speaks protocol version {theirs}, and the coordinator version {coordinators}.",
        f"{who} must upgrade fedward.",
    )
