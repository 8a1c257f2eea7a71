"""A noisy update travels in 16 bits: no sum wraps, and the rounding is small beside the noise."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fedward_core.errors import FedwardError
from fedward_core.protocol.messages import Refusal
from fedward_core.protocol.ring import Ring, Segment
from fedward_core.study.charter import MAX_SITES
from fedward_core.study.config import STRATEGIES
from fedward_core.study.splits import Split
from fedward_core.training.site import Update
from fedward_core.training.weights import Layout, Role, TensorSpec
from fedward_server.protocol.session import SiteRefused
from fedward_strategies.audit.report import as_json
from fedward_strategies.audit.verify import audit
from fedward_strategies.driver import Count, GlobalWeights, StudyState, SumResult
from fedward_strategies.secure_sum.averaging import (
    FIRST_LARGE,
    LARGE,
    NOISE,
    RUNNING,
    noisy_ring,
    training_ring,
)
from fedward_strategies.secure_sum.fixed_point import Part, decode, encode, size_in_bytes
from fedward_strategies.stages.train import TrainStage
from fedward_strategies.stages.train_part import TrainPartStage
from fedward_strategies.stages.updates import update_contribution
from fedward_strategies.statistics.noise import Exact, Noise, Privacy
from tests.support import in_process

SIZES = {"first": LARGE, "bias": 7, "second": LARGE + 1}
LAYOUT = Layout(
    tensors=(
        *(TensorSpec(name=name, shape=(size,), role=Role.TRAINED) for name, size in SIZES.items()),
        TensorSpec(name="mean", shape=(LARGE,), role=Role.RUNNING_MEAN),
        TensorSpec(name="other", shape=(LARGE,), role=Role.FROZEN),
    ),
    embedding_width=1,
    other_stages={"part": {"bias": Role.TRAINED, "other": Role.TRAINED}},
)
SPEEDS = {"first": 1.0, "bias": 3.0, "second": 0.01, "mean": 1e4, "other": 5.0}
"""Under SGD, one tensor's change can be a hundredth of another's."""


class Rounds:
    """One stage, whose sites' changes follow the learning rate. `pace` has a factor for each."""

    def __init__(self, patients, stage="train", **settings):
        study = in_process.STUDY.model_copy(update={"rounds": 4, "patience": 0} | settings)
        self.study, self.patients, self.layout = study, patients, LAYOUT.of_stage(stage)
        self.stage = TrainStage(study, LAYOUT)
        if stage != "train":
            self.stage = TrainPartStage(stage, 4, study, LAYOUT, title="", discloses="")
        self.pace, self.random = np.ones(len(patients)), np.random.default_rng(0)
        counts = {Split.TRAIN: Count(len(patients), sum(patients), sum(patients))}
        model = GlobalWeights.of(np.zeros(LAYOUT.size(), np.float32))
        self.state = StudyState(model, counts, count_noise=1)

    def run(self, absent=()):
        """One round. Its sites' contributions, their noisy vectors and the sum are kept."""
        request = self.stage.next(self.state)
        self.ring, rate = request.ring, self.study.rate_in(request.step.round)
        speeds = np.concatenate([np.full(t.size, SPEEDS[t.name]) for t in self.layout.summed()])
        self.exact, privacy = [], Privacy(len(self.patients), 3)
        for patients, pace in zip(self.patients, self.pace, strict=True):
            change = pace * rate * speeds * self.random.uniform(-1, 1, len(speeds))
            update, known = Update(change.astype(np.float32), 1.0), (self.ring, self.layout)
            rest = sum(self.patients), self.study, privacy, Exact(np.zeros(1), 0)
            self.exact.append(update_contribution(update, *known, patients, *rest))
        self.vectors = [
            Noise(bytes([n])).added(each, request.digest()) for n, each in enumerate(self.exact)
        ]
        self.total = summed(self.ring, self.vectors, absent)
        self.state = self.stage.fold(self.state, self.total)
        return [self.ring.is_narrow(each) for each in self.ring.segments[FIRST_LARGE:]]


def summed(ring, vectors, absent=()):
    words = np.sum([encode(ring, vector) for vector in vectors], axis=0, dtype=np.uint32)
    return SumResult(ring, words, absent)


def mean_of(vectors, place):
    return sum(each[place].share * each[place].values.astype(float) for each in vectors)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@given(st.integers(0, 2**32), st.integers(2, MAX_SITES), st.floats(0.51, 1))
@example(0, MAX_SITES, 0.51)
def test_no_half_of_a_word_wraps_or_disturbs_the_other(seed, sites, counted):
    """Even if the noisy count found only half of the patients, so that shares add up to two."""
    random, segment = (
        np.random.default_rng(seed),
        Segment(length=41, whole_bits=-3, fraction_bits=17),
    )
    ring = Ring(bits=32, averages=True, segments=(segment, segment))
    assert size_in_bytes(ring) == 4 * (21 + 21 + 8)
    shares = (random.dirichlet(np.ones(sites)) / counted).clip(0, 1)
    values = random.uniform(-1, 1, (sites, 41)) / 8
    values[:, :8] = np.array([1, 1, 1, -1, -1, 1, -1, -1]) / 8
    total = summed(ring, [[Part(v, s), Part(-v, s)] for v, s in zip(values, shares, strict=True)])
    expected = np.rint(values * (shares[:, None] * 2**17)).sum(0) * 2.0**-17
    assert (total.decoded(0) == expected).all() and (total.decoded(1) == -expected).all()
    with pytest.raises(Refusal, match="withheld"):
        encode(ring, [Part(1.001 * values[0]), Part(values[0])])


@pytest.mark.parametrize(
    ("patients", "schedule", "stage"),
    [
        ([100] * 3, "constant", "train"),
        ([20, 300, 200_000], "steps", "train"),
        ([100] * 30, "steps", "part"),
        ([100] * 30, "cosine", "train"),
        ([10] * 29 + [5000], "cosine", "part"),
        (np.geomspace(20, 20_000, 64).round().tolist(), "constant", "part"),
        ([100] * 64, "cosine", "part"),
    ],
)
def test_the_rounding_is_small_beside_the_noise_and_nothing_is_shortened(patients, schedule, stage):
    rounds = Rounds(patients, stage, schedule=schedule, learning_rate=0.01)
    # A larger site takes more steps, and so moves further.
    rounds.pace = np.sqrt(np.divide(patients, max(patients)))
    assert not any(rounds.run()), "no scale is known in the first round"
    for number in (2, 3):
        assert all(rounds.run())
        large = (
            each for each in rounds.layout.summed() if each.name in ("first", "second", "other")
        )
        for place, tensor in enumerate(large, FIRST_LARGE):
            sizes = rounds.pace * rounds.study.rate_in(number) * SPEEDS[tensor.name] / 3**0.5
            found = [rms(each[place].values) for each in rounds.exact]
            assert found == pytest.approx(sizes, rel=0.05)
            noise = np.linalg.norm(sizes / 2 * patients) / sum(patients)
            rounding = rounds.total.decoded(place) - mean_of(rounds.vectors, place)
            assert rms(rounding) < noise * (0.3 if len(patients) > 3 else 0.06)
            assert rms(rounds.total.decoded(place) - mean_of(rounds.exact, place)) < 1.08 * noise
        statistics = rounds.total.decoded(RUNNING) - mean_of(rounds.vectors, RUNNING)
        assert np.abs(statistics).max(initial=0) <= len(patients) * 2.0**-17


def test_a_part_far_below_one_step_still_counts_in_full():
    rounds = Rounds([1, 2000, 2000], schedule="constant")
    rounds.run()
    ring, found, sent = rounds.stage.next(rounds.state).ring, [], np.float32(2e-3)
    assert sent / 4001 < ring.segments[FIRST_LARGE].error_bound(1) / 4
    for key in range(16):
        update = Update(np.full(LAYOUT.size() - LARGE, sent), 0)
        rest = rounds.study, Privacy(3, 3), Exact(np.zeros(1), 0)
        exact = update_contribution(update, ring, LAYOUT, 1, 4001, *rest)
        found.append(decode(ring, encode(ring, Noise(bytes([key])).added(exact, "")), FIRST_LARGE))
    assert np.mean(found) * 4001 == pytest.approx(sent, rel=0.15)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_makes_the_model_that_32_bits_give(strategy):
    rounds = Rounds([30, 100, 400], strategy=strategy, schedule="constant")
    wide = rounds.state
    for _ in range(3):
        rounds.run()
        wide = rounds.stage.fold(wide, summed(noisy_ring(LAYOUT), rounds.vectors))
    assert size_in_bytes(rounds.ring) < size_in_bytes(noisy_ring(LAYOUT)) - 4 * (LARGE - 1)
    expected, found = (LAYOUT.split(each.model.weights) for each in (wide, rounds.state))
    for name in ("first", "second"):
        assert 0 < rms(found[name] - expected[name]) < 0.02 * rms(expected[name])
    assert all((found[name] == expected[name]).all() for name in ("bias", "mean", "other"))


def test_a_sudden_leap_is_shortened_for_one_round_only():
    rounds, kept = Rounds([100] * 3, schedule="constant"), []
    rounds.run()
    rounds.pace[0] = 300
    for _ in range(2):
        rounds.run()
        kept.append(
            rms(rounds.exact[0][FIRST_LARGE].values) / rms(rounds.exact[1][FIRST_LARGE].values)
        )
    assert 20 < kept[0] < 60 and kept[1] == pytest.approx(300, rel=0.05)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("size", [np.nan, np.inf, 100.0])
def test_a_tensor_that_diverged_is_withheld_and_not_shortened(size):
    ring, change = noisy_ring(LAYOUT, [1e-4, 1e-4], 3), np.zeros(LAYOUT.size() - LARGE, np.float32)
    change[:LARGE] = size
    rest = in_process.STUDY, Privacy(3, 3), Exact(np.zeros(1), 0)
    exact = update_contribution(Update(change, 0), ring, LAYOUT, 1, 3, *rest)
    with pytest.raises(Refusal, match="withheld"):
        encode(ring, Noise(b"").added(exact, ""))


@pytest.mark.parametrize("why", ["absence", "abandoned", "no change", "vast change", "many sites"])
def test_without_a_scale_that_holds_a_round_has_32_bits(why):
    rounds = Rounds([100] * (65 if why == "many sites" else 3), schedule="constant")
    rounds.pace *= {"no change": 0, "vast change": 1000}.get(why, 1)
    rounds.run(absent=("d",) * (why == "absence"))
    if why == "abandoned":
        rounds.state = rounds.stage.skip(rounds.state)
    assert (
        rounds.stage.next(rounds.state).ring.segments[FIRST_LARGE]
        == (noisy_ring(LAYOUT).segments[FIRST_LARGE])
    )


def test_exact_sums_keep_the_ring_of_protocol_1():
    rounds = Rounds([100] * 3)
    assert rounds.stage.next(replace(rounds.state, count_noise=0)).ring == training_ring(LAYOUT)


def test_the_scale_that_a_site_gives_has_noise_too():
    rounds = Rounds([100] * 30)
    rounds.run()
    given = [
        v[NOISE].values / e[NOISE].values for v, e in zip(rounds.vectors, rounds.exact, strict=True)
    ]
    assert 0.07 < np.std(given) < 0.13


@pytest.fixture
def make_large(make_federation, monkeypatch):
    """Federations whose model has a large tensor too. `leaps` names (site, round) pairs."""
    large = TensorSpec(name="large", shape=(4 * LARGE,), role=Role.TRAINED)
    layout = in_process.LAYOUT.model_copy(update={"tensors": (*in_process.LAYOUT.tensors, large)})
    train, leaps = in_process.PointsWork.train, {}

    def with_large(work, loss, number):
        update, size = train(work, loss, number), leaps.get((len(work.labels[Split.TRAIN]), number))
        update.change[-large.size :] = (size or 0.01) * np.cos(np.arange(large.size))
        return update

    monkeypatch.setattr(in_process, "LAYOUT", layout)
    monkeypatch.setattr(in_process.PointsWork, "train", with_large)
    return lambda leaping=(): (leaps.update(leaping), make_federation())[1]


def test_a_study_in_16_bits_resumes_to_the_bit_and_passes_its_audit(make_large):
    federation, sizes, stops = make_large(), {}, [FedwardError("Stopped.", "")]

    def intercept(site, packet, answer):
        reply = answer(packet)
        if b'"kind":"upload"' in reply.header and b'"stage":"train"' in reply.header:
            sizes.setdefault(site, []).append(len(reply.payload))
            if len(sizes[site]) == 3 and stops:
                raise stops.pop()
        return reply

    federation.intercept = intercept
    with pytest.raises(FedwardError, match="Stopped"):
        federation.run()
    federation.restart("b")
    state = federation.run().state
    assert sizes["b"][0] > 16 * LARGE and all(size < 8.1 * LARGE for size in sizes["b"][1:])
    # Each site has reached the same weights by its own replay.
    assert {w.release.manifest.weights for w in federation.work.values()} == {state.model.digest}
    result = audit(federation.output.coordinator.path, [federation.output.site("b").path])
    assert result.checks("passed") == [1, 2, 3, 4, 5, 6, 7]
    (study,) = as_json(result)["studies"]
    first, second, _ = (row["error_bounds"] for row in study["steps"] if row["stage"] == "train")
    assert first[0] == 3 * 2.0**-27 < second[0] and first[1:] == second[1:]


def test_garbage_that_was_shortened_to_fit_still_stops_the_study(make_large):
    with pytest.raises(SiteRefused, match="implausible-sum"):
        make_large({(90, 3): 15}).run()
