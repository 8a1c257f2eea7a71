"""What a site refuses, live, from a coordinator that breaks the protocol."""

import random
from itertools import combinations

import numpy as np
import pytest

from fedward_client.home import Policy
from fedward_core.protocol.identity import Identity
from fedward_core.protocol.ledger import read_ledger
from fedward_core.protocol.messages import Behind, Code, Ready, Refused, Seed, Step, Upload
from fedward_server.studies import charter as launching
from fedward_strategies.audit.results import COORDINATOR
from fedward_strategies.audit.verify import audit
from tests.strategies.audit.rogue import FOUR_SITES, Rogue, found, only, signed

ALL = "abcd"


@pytest.fixture
def make_rogue(make_federation, monkeypatch):
    made = []
    draw_up = launching.draw_up_charter

    def make(quorum=4, until="train"):
        monkeypatch.setattr(
            launching,
            "draw_up_charter",
            lambda *a: draw_up(*a).model_copy(update={"quorum": quorum}),
        )
        policy = Policy(allow_absent_sites=quorum < 4)
        made.append(Rogue(make_federation(sites=FOUR_SITES, policy=policy), until))
        return made[-1]

    yield make
    for rogue in made:
        rogue.ledger.close()


@pytest.fixture
def rogue(make_rogue):
    return make_rogue()


@pytest.fixture(params=["running", "restarted"])
def pause(request):
    """Called just before the bad message."""
    return lambda rogue: rogue.restart("a" if request.param == "restarted" else "")


def assert_refused(rogue, replies, code, *, provable=True):
    """Site a refused, recorded that, and if `provable` can show an auditor who was at fault."""
    refusal = replies["a"]
    assert isinstance(refusal.body, Refused) and refusal.body.code == code
    assert refusal.entry.payload is None
    home = rogue.federation.output.site("a")
    *_, heard, said = read_ledger(home.ledger)
    assert (said, heard.body.message.digest()) == (refusal, refusal.body.request)
    if provable:
        assert (3, COORDINATOR, "train-0001") in found(audit(home.path))


def with_key(message, identity):
    """The message with a masking key of the coordinator's choosing, signed by `identity`."""
    body = message.body.model_copy(update={"key": "09" + "00" * 31})
    return signed(identity, message.entry.model_copy(update={"body": body}))


@pytest.mark.parametrize("victim", "ab")
def test_a_swapped_key(rogue, pause, victim):
    answers = rogue.compute(ALL)
    answers[victim] = with_key(answers[victim], rogue.federation.output.coordinator.identity())
    pause(rogue)
    assert_refused(rogue, rogue.mask(answers, "a"), Code.BAD_COHORT)


@pytest.mark.parametrize("name", ["e", "d"])
def test_an_invented_peer(rogue, pause, tmp_path, name):
    answers = rogue.compute(ALL)
    stranger = Identity.at(tmp_path / "stranger.pem")
    entry = answers["d"].entry.model_copy(update={"author": stranger.public_key})
    answers[name] = with_key(signed(stranger, entry), stranger)
    pause(rogue)
    assert_refused(rogue, rogue.mask(answers, "a"), Code.BAD_COHORT)


@pytest.mark.parametrize(("quorum", "cohort"), [(4, "abc"), (2, "ab")])
def test_a_cohort_under_the_quorum_or_the_minimum(make_rogue, pause, quorum, cohort):
    rogue = make_rogue(quorum)
    answers = rogue.compute(cohort)
    pause(rogue)
    assert_refused(rogue, rogue.mask(answers, "a"), Code.COHORT_TOO_SMALL)


def test_a_peers_key_signed_for_another_input(rogue, pause):
    answers = rogue.compute(ALL)
    other = answers["b"].body.model_copy(update={"context": rogue.context(inputs={})})
    entry = answers["b"].entry.model_copy(update={"body": other, "number": 1000})
    answers["b"] = signed(rogue.federation.output.site("b").identity(), entry)
    pause(rogue)
    assert_refused(rogue, rogue.mask(answers, "a"), Code.BAD_COHORT)


def test_a_reveal_without_every_digest(rogue, pause):
    uploads = rogue.mask(rogue.compute(ALL), ALL)
    pause(rogue)
    assert_refused(rogue, rogue.reveal(only(uploads, "abc"), "a"), Code.UPLOADS_MISSING)
    assert isinstance(rogue.reveal(uploads, "a")["a"].body, Seed)


def test_a_reveal_with_a_digest_from_another_attempt(rogue, pause):
    old = rogue.mask(rogue.compute(ALL), ALL)
    new = rogue.mask(rogue.compute(ALL, attempt=2), ALL, attempt=2)
    pause(rogue)
    replies = rogue.reveal(new | only(old, "d"), "a", attempt=2)
    assert_refused(rogue, replies, Code.UPLOADS_MISSING)


def test_two_concurrent_attempts(make_rogue, pause):
    rogue = make_rogue(quorum=3)
    first = rogue.mask(rogue.compute(ALL), ALL)
    rogue.mask(rogue.compute("abc", attempt=2), "abc", attempt=2)
    pause(rogue)
    assert_refused(rogue, rogue.reveal(first, "a"), Code.ATTEMPT_NOT_LIVE)
    assert_refused(rogue, rogue.compute("a"), Code.ATTEMPT_NOT_LIVE)


def test_a_second_cohort_for_one_attempt(make_rogue, pause):
    rogue = make_rogue(quorum=3)
    answers = rogue.compute(ALL)
    rogue.mask(answers, ALL)
    pause(rogue)
    assert_refused(rogue, rogue.mask(only(answers, "abc"), "a"), Code.BAD_COHORT)


def test_a_second_sum_for_a_spent_step(rogue, pause):
    rogue.whole_sum(ALL)
    pause(rogue)
    assert_refused(rogue, rogue.compute("a", attempt=2), Code.STEP_SPENT)


def steps_asked(rogue):
    return [str(request.step) for request in rogue.federation.work["a"].requests]


def assert_never_computed(rogue, replies, code):
    assert_refused(rogue, replies, code, provable=False)
    assert str(rogue.request().step) not in steps_asked(rogue)


def test_any_input_that_the_sums_do_not_give(rogue, pause):
    """Such as ten validation patients where there is one, or a guess at the site's size."""
    honest = rogue.request().inputs
    numbers = [name for name, value in honest.items() if type(value) in (int, float)]
    assert numbers
    for name in numbers:
        pause(rogue)
        replies = rogue.compute("a", inputs=honest | {name: honest[name] + 10})
        assert_never_computed(rogue, replies, Code.OUTSIDE_PLAN)
    assert isinstance(rogue.compute("a")["a"].body, Ready)


def test_other_weights_than_the_sums_give(rogue, pause):
    """A frozen tensor is one of them."""
    rogue.past.append(rogue.whole_sum(ALL))
    pause(rogue)
    assert_never_computed(rogue, rogue.compute("a", weights="0" * 64), Code.OUTSIDE_PLAN)


def test_other_initial_weights_than_the_approved(make_rogue):
    rogue = make_rogue(until=None)
    rogue.weights = (rogue.start.model.weights + 1).tobytes()
    assert_never_computed(rogue, rogue.compute("a"), Code.OUTSIDE_PLAN)


def test_a_stage_before_its_turn_or_a_round_beyond_the_plan(make_rogue):
    rogue = make_rogue(until=None)
    assert isinstance(rogue.compute("a", step=Step(stage="calibrate"))["a"].body, Behind)
    replies = rogue.compute("a", step=Step(stage="train", round=1000))
    assert_refused(rogue, replies, Code.OUTSIDE_PLAN, provable=False)
    assert not steps_asked(rogue)


def test_a_first_request_without_every_sites_consent(make_rogue):
    rogue = make_rogue(until=None)
    del rogue.joined["d"]
    assert_never_computed(rogue, rogue.compute("a"), Code.BAD_COHORT)


def top_bit(origin, total):
    total[0] ^= total.dtype.type(1 << (8 * total.itemsize - 1))
    return origin, total


FORGERIES = {
    "its top bit": top_bit,
    "doubled": lambda origin, total: (origin, 2 * total),
    "zero": lambda origin, total: (origin, 0 * total),
    "cut short": lambda origin, total: (origin, total[1:]),
    "a site called absent": lambda o, total: (o.model_copy(update={"absent": ("d",)}), total),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forged_sum_ends_the_study_for_good(rogue, forgery):
    origin, total = rogue.whole_sum(ALL)
    rogue.past.append(FORGERIES[forgery](origin, total.copy()))
    assert_never_computed(rogue, rogue.compute("a"), Code.FORGED_SUM)
    rogue.restart("a")
    rogue.past[-1] = (origin, total)
    assert_never_computed(rogue, rogue.compute("a"), Code.FORGED_SUM)
    assert isinstance(rogue.compute("b")["b"].body, Ready)


def test_a_true_sum_of_another_round(rogue):
    rogue.past += [rogue.whole_sum(ALL)] * 2
    assert_never_computed(rogue, rogue.compute("a"), Code.OUTSIDE_PLAN)


def test_a_round_passed_over_in_a_study_that_waits_for_all(rogue, pause):
    rogue.whole_sum(ALL)
    rogue.past.append(None)
    pause(rogue)
    assert_never_computed(rogue, rogue.compute("a"), Code.OUTSIDE_PLAN)


def test_another_history_for_a_site_that_restarted(make_rogue):
    rogue = make_rogue(quorum=3)
    rogue.past.append(rogue.whole_sum(ALL))
    assert isinstance(rogue.compute("a")["a"].body, Ready)
    rogue.restart("a")
    rogue.past[-1] = None
    assert_refused(rogue, rogue.compute("a", attempt=2), Code.OUTSIDE_PLAN, provable=False)


def test_old_messages_sent_again_disturb_nothing(make_federation):
    federation = make_federation()
    heard = []

    def replay_old(site, packet, answer):
        if site == "a":
            for old in heard[1:4] + heard[-3:]:
                answer(old)
            heard.append(packet)
        return answer(packet)

    federation.intercept = replay_old
    assert {summed.context.attempt for summed in federation.run().sums} == {1}
    assert audit(federation.output.site("a").path, [federation.output.coordinator.path]).ok


class Eavesdropper:
    """Solves for all that a coordinator can learn, if a site's vector is the same in every step.

    An upload is its site's vector, plus a self mask until its seed is revealed, plus or minus a
    mask for each peer. The masks are unknowns, so only what cancels them all is learnt.
    """

    def __init__(self):
        self.uploads = {}
        self.revealed = set()

    def note(self, replies, answers=()):
        for site, message in replies.items():
            if isinstance(message.body, Upload):
                self.uploads[site, message.body.cohort] = set(answers)
            elif isinstance(message.body, Seed):
                self.revealed.add((site, message.body.cohort))

    def learnt(self):
        """How many independent sums it knows, and the sites whose own vector follows from them."""
        rows = [(s, c, peers) for (s, c), peers in self.uploads.items() if (s, c) in self.revealed]
        if not rows:
            return 0, []
        pairs = [(c, *pair) for c in {row[1] for row in rows} for pair in combinations(ALL, 2)]
        masks = [
            [(c == at) * ((s == i and j in peers) - (s == j and i in peers)) for at, i, j in pairs]
            for s, c, peers in rows
        ]
        known = np.hstack([masks, [[s == site for site in ALL] for s, _, _ in rows]])
        alone = dict(zip(ALL, np.eye(known.shape[1])[-len(ALL) :], strict=True))
        rank = np.linalg.matrix_rank
        isolated = [site for site in ALL if rank(np.vstack([known, alone[site]])) == rank(known)]
        return rank(known) - rank(masks), isolated


def wander(rogue, chance):
    """Mostly plausible requests, to whichever sites, with whichever signed answers it holds."""
    spy, counted = Eavesdropper(), len(rogue.past)
    answers, uploads = {}, {}
    attempt, sites, move = 1, ALL, 0
    for _ in range(15):
        if chance.random() < 0.1:
            attempt, move = chance.randint(1, 3), chance.randrange(3)
        if chance.random() < 0.1:
            rogue.restart(chance.choice(ALL))
        if chance.random() < (0.4 if move == 0 else 0.1):
            sites = chance.sample(ALL, chance.choice([1, 2, 3, 3, 3, 4, 4, 4]))
        if move == 0:
            replies = rogue.compute(sites, attempt)
            answers |= {s: m for s, m in replies.items() if isinstance(m.body, Ready)}
        elif move == 1:
            cohort = only(answers, answers.keys() & sites)
            spy.note(replies := rogue.mask(cohort, sites, attempt), cohort)
            uploads |= {s: m for s, m in replies.items() if isinstance(m.body, Upload)}
        else:
            shown = only(uploads, uploads.keys() & sites)
            spy.note(replies := rogue.reveal(shown, sites, attempt))
            total = rogue.unmasked(shown, replies)
            if total and len(rogue.past) < counted + 2 and chance.random() < 0.8:
                rogue.past.append(total)
            attempt += 1
        move = (move + 1) % 3
    return spy.learnt()


def test_no_sequence_of_requests_isolates_a_site_under_the_default_quorum(make_rogue):
    outcomes = [wander(make_rogue(), random.Random(seed)) for seed in range(10)]
    assert all(outcome in ((0, []), (1, [])) for outcome in outcomes)
    assert outcomes.count((1, [])) >= 5, "the walks must reach sums to prove anything"


def test_the_same_sequences_do_isolate_a_site_under_a_smaller_quorum(make_rogue):
    """As the threat model warns. It also shows that the test above can fail."""
    outcomes = (wander(make_rogue(quorum=3), random.Random(seed)) for seed in range(10))
    assert any(isolated for _, isolated in outcomes)
