"""A coordinator that signs whatever a test tells it to, and other ways to misbehave."""

from fedward_core.protocol.ledger import Ledger, head_file, parse_message, read_ledger
from fedward_core.protocol.messages import (
    CatchUp,
    Compute,
    Context,
    Mask,
    Open,
    PastSum,
    Reveal,
    Seed,
    SumOrigin,
)
from fedward_strategies.driver import SumResult, drive
from fedward_strategies.evidence import initial_state
from fedward_strategies.recipes import stages_of
from fedward_strategies.secure_sum.fixed_point import as_words
from fedward_strategies.secure_sum.masks import remove_self_masks
from tests.support.in_process import STUDY, patients

SHORT_STUDY = STUDY.model_copy(update={"rounds": 2})
FOUR_SITES = {name: patients() for name in "abcd"}


class Asked(Exception):
    """Holds the first request of a plan for which there is no sum yet."""


class Rogue:
    """Each method sends one message, and returns each site's signed reply.

    It runs the study honestly up to the stage `until`. Every request then carries the initial
    weights and `past`, which a test may change: for each step, an origin and a sum, or None.
    """

    def __init__(self, federation, until="train"):
        self.federation, self.charter = federation, federation.charter
        home = federation.output.coordinator
        self.ledger = Ledger(home.ledger, home.identity())
        self.start = initial_state(self.charter, home.study(self.charter.digest()))
        self.weights = self.start.model.weights.tobytes()
        self.past, self.payloads = [], {}
        self.joined = self.send(Open(charter=self.charter), self.charter.sites)
        while until and self.request().step.stage != until:
            self.past.append(self.whole_sum(self.charter.sites))

    def send(self, body, to, payload=b""):
        packet, replies = self.ledger.send(body, payload), {}
        for site in to:
            answer = self.federation.answer(site, packet)
            key = self.federation.output.site(site).identity().public_key
            replies[site] = self.ledger.receive(answer, key)
            self.payloads[replies[site].signature] = bytes(answer.payload)
        return replies

    def request(self, **changes):
        """What the plan asks for after `past`."""
        unread = list(self.past)

        def source(request, state):
            if not unread:
                raise Asked(request)
            past = unread.pop(0)
            return past and SumResult(request.ring, past[1], past[0].absent)

        try:
            drive(stages_of(self.charter), self.start, source)
        except Asked as asked:
            return asked.args[0].model_copy(update=changes)

    def context(self, attempt=1, **changes):
        request, charter = self.request(**changes), self.charter.digest()
        return Context(charter=charter, step=request.step, attempt=attempt, input=request.digest())

    def catch_up(self):
        steps = [p and PastSum(origin=p[0], size=p[1].nbytes) for p in self.past]
        payload = b"".join([self.weights, *(p[1].tobytes() for p in self.past if p)])
        return CatchUp(weights=True, steps=steps), payload

    def compute(self, to, attempt=1, **changes):
        catch_up, payload = self.catch_up()
        body = Compute(
            context=self.context(attempt, **changes),
            request=self.request(**changes),
            catch_up=catch_up,
            joined={} if self.past else self.joined,
        )
        return self.send(body, to, payload)

    def mask(self, answers, to, attempt=1):
        return self.send(Mask(context=self.context(attempt), answers=answers), to)

    def reveal(self, uploads, to, attempt=1):
        return self.send(Reveal(context=self.context(attempt), uploads=uploads), to)

    def whole_sum(self, sites):
        uploads = self.mask(self.compute(sites), sites)
        return self.unmasked(uploads, self.reveal(uploads, sites))

    def unmasked(self, uploads, seeds):
        """An entry for `past`, or None unless every upload has its seed."""
        if not seeds or seeds.keys() != uploads.keys():
            return None
        if not all(isinstance(seed.body, Seed) for seed in seeds.values()):
            return None
        ring, body = self.request().ring, next(iter(seeds.values())).body
        total = sum(
            as_words(ring, self.payloads[m.signature], tagged=True) for m in uploads.values()
        )
        remove_self_masks(
            total, body.cohort, {s: self.payloads[m.signature] for s, m in seeds.items()}
        )
        absent = sorted(self.charter.sites.keys() - seeds.keys())
        origin = SumOrigin(
            context=body.context, cohort=body.cohort, sites=sorted(seeds), absent=absent
        )
        return origin, total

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
