"""Runs a study from wherever it stands to its signed release."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy

from fedward_core.charter import Charter
from fedward_core.files import sha256
from fedward_core.identity import Identity
from fedward_core.ledger import Ledger, read_ledger
from fedward_core.messages import Close, Closed, Joined, Open, Request, Summed
from fedward_core.release import MODEL_CARD_FILE, WEIGHTS_FILE, SignedManifest, write_release
from fedward_server.collector import Collector
from fedward_server.conversation import BadReply, Conversation, Exchange
from fedward_server.home import CoordinatorHome
from fedward_server.model_card import model_card
from fedward_strategies.driver import State, Total, drive
from fedward_strategies.evidence import History, initial_state, manifest_of
from fedward_strategies.recipes import stages_of

Observer = Callable[[Request, State], None]
"""Told of each step as it begins, with what is known by then."""


@dataclass(frozen=True)
class Outcome:
    charter: Charter
    state: State
    sums: tuple[Summed, ...]


def run_study(
    home: CoordinatorHome, charter: Charter, exchange: Exchange, release: Path, observe: Observer
) -> Outcome:
    identity = home.identity()
    files = home.study(charter.digest())
    with closing(Ledger(home.ledger, identity, sole=True)) as ledger:
        history = History(charter, read_ledger(home.ledger))
        conversation = Conversation(charter, ledger, exchange)
        collector = Collector(conversation, files, history)

        def source(request: Request, state: State) -> Total:
            observe(request, state)
            return collector.total(request, state)

        for reply in conversation.ask_all(ledger.send(Open(charter=charter))):
            if reply.message.body != Joined(charter=charter.digest()):
                raise BadReply(reply.site, "It does not join this study.")
        state = drive(stages_of(charter), initial_state(charter, files), source)
        _close(conversation, identity, state, files.release, release)
    return Outcome(charter, state, tuple(history.sums.values()))


def _close(conversation: Conversation, identity: Identity, state: State, *folders: Path) -> None:
    """Publish the release, hand it to every site, and have each countersign the ledger."""
    charter = conversation.charter
    card = model_card(charter, state)
    files = {
        WEIGHTS_FILE: safetensors.numpy.save(charter.layout.split(state.model.weights)),
        MODEL_CARD_FILE: card.encode(),
    }
    manifest = manifest_of(charter, state, {name: sha256(file) for name, file in files.items()})
    signed = SignedManifest(manifest=manifest, signature=identity.sign(manifest))
    packet = conversation.ledger.send(Close(release=signed, model_card=card), files[WEIGHTS_FILE])
    # After the ledger, so that no release ever exists without its entry.
    for folder in dict.fromkeys(folders):
        write_release(folder, signed, files)
    for reply in conversation.ask_all(packet):
        if reply.message.body != Closed(charter=charter.digest(), witnessed=sha256(packet.header)):
            raise BadReply(reply.site, "It does not countersign the end of this study.")
