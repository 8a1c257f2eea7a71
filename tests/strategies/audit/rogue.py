"""A coordinator that signs whatever a test tells it to, and other ways to misbehave."""

import numpy as np

from fedward_core.protocol.ledger import Ledger, head_file, parse_message, read_ledger
from fedward_core.protocol.messages import Compute, Context, Mask, Open, Request, Reveal, Step
from fedward_core.training.weights import weights_digest
from fedward_strategies.secure_sum.averaging import training_ring
from tests.support.in_process import LAYOUT, STUDY, patients

SHORT_STUDY = STUDY.model_copy(update={"rounds": 2})
FOUR_SITES = {name: patients() for name in "abcd"}
WEIGHTS = np.zeros(LAYOUT.size(), np.float32)


class Rogue:
    """Each method sends one message, and returns each site's signed reply."""

    def __init__(self, federation):
        self.federation = federation
        home = federation.output.coordinator
        self.ledger = Ledger(home.ledger, home.identity())
        self.send(Open(charter=federation.charter), federation.sites)

    def send(self, body, to, payload=b""):
        packet = self.ledger.send(body, payload)
        roster = self.federation.charter.sites
        return {
            site: self.ledger.receive(self.federation.answer(site, packet), roster[site])
            for site in to
        }

    def request(self, round_number=1, examples=1000, weights=WEIGHTS):
        return Request(
            step=Step(stage="train", round=round_number),
            ring=training_ring(LAYOUT),
            weights=weights_digest(weights),
            inputs={"training_examples": examples, "validation_patients": 0},
        )

    def context(self, attempt=1, **asked):
        request, charter = self.request(**asked), self.federation.charter.digest()
        return Context(charter=charter, step=request.step, attempt=attempt, input=request.digest())

    def compute(self, to, attempt=1, **asked):
        body = Compute(context=self.context(attempt, **asked), request=self.request(**asked))
        return self.send(body, to, asked.get("weights", WEIGHTS).tobytes())

    def mask(self, answers, to, **context):
        return self.send(Mask(context=self.context(**context), answers=answers), to)

    def reveal(self, uploads, to, **context):
        return self.send(Reveal(context=self.context(**context), uploads=uploads), to)

    def whole_sum(self, sites, **context):
        uploads = self.mask(self.compute(sites, **context), sites, **context)
        return self.reveal(uploads, sites, **context)

    def restart(self, sites):
        for site in sites:
            self.federation.restart(site)


def only(messages, sites):
    return {site: messages[site] for site in sites}


def rewrite(home, change):
    """Sign a party's ledger anew with its own key. `change` maps a body to those put for it."""
    entries = [message.entry for message in read_ledger(home.ledger)]
    identity = home.identity()
    lines, previous = [], None
    for entry in entries:
        for body in change(entry.body):
            fields = {"number": len(lines), "previous": previous, "body": body}
            message = signed(identity, entry.model_copy(update=fields))
            lines.append(message.canonical() + b"\n")
            previous = message.digest()
    home.ledger.write_bytes(b"".join(lines))
    head_file(home.ledger).write_bytes(lines[-1])


def signed(identity, entry):
    signature = identity.sign(entry).encode()
    return parse_message(b'{"entry":%s,"signature":"%s"}' % (entry.canonical(), signature))


def found(result):
    """Each finding as (check, party, step)."""
    return {(f.check, f.party, f.step and str(f.step)) for f in result.findings}
