"""What the Fleet API and the grid share: Flower's state, and whose turn it is."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from flwr.app import Message
from flwr.common.constant import NOOP_FLWR_AID
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.superlink.federation import NoOpFederationManager

from fedward_core.transport.flower_objects import ObjectBuffer


@dataclass
class PendingRequest:
    """A node's one open request, and as much of the reply as has arrived."""

    request: Message
    reply: Message | None = None
    inbox: ObjectBuffer | None = None  # for a reply that is too large to come inline

    @property
    def answered(self) -> bool:
        return self.reply is not None and not (self.inbox and self.inbox.missing)


@dataclass(frozen=True)
class Contact:
    """A node's latest authenticated request."""

    at: float
    """By `time.monotonic`."""
    protocol: int
    heartbeat: str
    signed_off: bool = False


class LinkState(InMemoryLinkState):
    """Flower's state for one run, with at most one turn per node, so that memory is bounded."""

    def __init__(self) -> None:
        # The store holds only our own requests, which were hashed a moment before.
        super().__init__(NoOpFederationManager(), InMemoryObjectStore(verify=False))
        self.changed = threading.Condition(self.lock)
        self.turns: dict[int, PendingRequest] = {}
        self.held_pulls: dict[int, Callable[[], object]] = {}
        self.contacts: dict[int, Contact] = {}
        self.admitted: dict[bytes, int] = {}
        """By node key. Flower never forgets a node, so this is what admits one."""
        self.names: dict[int, str] = {}
        self.revoked: set[bytes] = set()
        run_id = self.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        self.task_id = cast(int, self.get_run_info()[0].primary_task_id)
        self.claim_task(self.task_id)
        self.activate_task(self.task_id)
        # The app shares this process, so its run has no heartbeat to miss.
        self.task_token_store.clear()
        self.run = self.get_run_info(run_ids=[run_id])[0]

    def release_pull(self, node: int) -> None:
        if release := self.held_pulls.pop(node, None):
            release()

    def open_turn(self, node: int) -> PendingRequest | None:
        turn = self.turns.get(node)
        return turn if turn and not turn.answered else None

    def end_turn(self, node: int) -> None:
        if turn := self.turns.pop(node, None):
            self.delete_messages({turn.request.metadata.message_id})
            self.object_store.delete(turn.request.metadata.message_id)
