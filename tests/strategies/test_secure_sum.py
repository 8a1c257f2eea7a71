import math
import secrets
from fractions import Fraction

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy.stats import chisquare

from fedward_core.protocol.messages import Context, Refusal, Step, SumOrigin
from fedward_core.protocol.ring import Ring, Segment
from fedward_core.study.charter import MAX_SITES
from fedward_core.training.weights import Layout, Role, TensorSpec
from fedward_strategies.driver import GlobalWeights, SumResult
from fedward_strategies.secure_sum.averaging import noisy_ring, training_ring, updated
from fedward_strategies.secure_sum.cohort import Cohort
from fedward_strategies.secure_sum.fixed_point import BLOCK, Part, encode, statistics_ring, zeros
from fedward_strategies.secure_sum.masks import add_masks, remove_self_masks
from fedward_strategies.secure_sum.tags import add_tag, has_true_tag

CONTEXT = Context(charter="0" * 64, step=Step(stage="train"), attempt=1, input="1" * 64)


def layout_of(trained, variances=0):
    tensors = (
        TensorSpec(name="weight", shape=(trained,), role=Role.TRAINED),
        TensorSpec(name="variance", shape=(variances,), role=Role.RUNNING_VARIANCE),
        TensorSpec(name="frozen", shape=(2,), role=Role.FROZEN),
    )
    return Layout(tensors=tensors, embedding_width=1)


def training_vector(difference, layout, share):
    parts = [Part(values, share) for values in np.split(difference, [layout.size(Role.TRAINED)])]
    return [*parts, Part(np.zeros(1)), Part(np.zeros(1))]


def mask_all(ring, vectors):
    keys = {f"site-{number}": X25519PrivateKey.generate() for number in range(len(vectors))}
    public = {site: key.public_key().public_bytes_raw().hex() for site, key in keys.items()}
    cohort = Cohort(context=CONTEXT, keys=public)
    seeds = {site: secrets.token_bytes(32) for site in keys}
    uploads = [encode(ring, vector) for vector in vectors]
    for site, words in zip(keys, uploads, strict=True):
        add_masks(words, site, keys[site], cohort, seeds[site])
    return uploads, cohort.digest(), seeds


def secure_sum(ring, vectors):
    uploads, cohort, seeds = mask_all(ring, vectors)
    words = sum(uploads, zeros(ring))
    remove_self_masks(words, cohort, seeds)
    return SumResult(ring, words)


@given(sites=st.integers(2, 12), data=st.data())
def test_the_weighted_mean_is_within_its_stated_bound(sites, data):
    counts = data.draw(st.lists(st.integers(1, 200_000), min_size=sites, max_size=sites))
    random = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    layout = layout_of(12, variances=6)
    ring = training_ring(layout)
    limits = np.repeat([2.0**segment.whole_bits for segment in ring.segments[:2]], [12, 6])
    magnitudes = limits * 10.0 ** random.integers(-9, 1, 18)
    values = (random.uniform(-1, 1, (sites, 18)) * magnitudes).astype(np.float32)
    # Every site at the very limit at once is the case that would wrap.
    values[:, [0, 12]], values[:, [1, 13]] = limits[[0, 12]], -limits[[1, 13]]

    shares = [count / sum(counts) for count in counts]
    vectors = [training_vector(row, layout, s) for row, s in zip(values, shares, strict=True)]
    total = secure_sum(ring, vectors)

    found = np.concatenate([total.decoded(0), total.decoded(1)])
    bounds = np.repeat([segment.error_bound(sites) for segment in ring.segments[:2]], [12, 6])
    for column, result, bound in zip(values.T.tolist(), found, bounds, strict=True):
        exact = sum(n * Fraction(v) for n, v in zip(counts, column, strict=True)) / sum(counts)
        assert abs(Fraction(result) - exact) <= bound


def test_large_weights_and_very_unequal_sites_stay_within_the_bound():
    """Only changes travel, so a weight of 300 needs no room in the ring."""
    layout, counts = layout_of(3), np.geomspace(20, 200_000, 12).round()
    ring, before = training_ring(layout), np.float32([0.5, 9, 300, 0, 0])
    changes = np.random.default_rng(0).uniform(-1, 1, (12, 3)).astype(np.float32)
    shares = counts / counts.sum()
    vectors = [training_vector(row, layout, s) for row, s in zip(changes, shares, strict=True)]
    after = updated(GlobalWeights.of(before), secure_sum(ring, vectors), layout).weights[:3]
    error = abs(after - (before[:3] + shares @ changes))
    assert (error <= ring.segments[0].error_bound(12) + np.spacing(after)).all()


def test_the_largest_roster_sums_whole_numbers_exactly():
    ring = statistics_ring(3)
    limit = 2.0 ** ring.segments[0].whole_bits
    words = sum([encode(ring, [Part(np.array([limit, -limit, limit - 1]))])] * MAX_SITES)
    assert SumResult(ring, words).decoded().tolist() == [2**53, -(2**53), 2**53 - MAX_SITES]


@pytest.mark.parametrize(("bits", "fraction_bits"), [(32, 0), (32, 8), (64, 0)])
def test_masks_cancel_in_every_ring_and_across_blocks(bits, fraction_bits):
    segment = Segment(length=4 * BLOCK + 3, whole_bits=6, fraction_bits=fraction_bits)
    ring = Ring(bits=bits, averages=False, segments=(segment,))
    values = np.random.default_rng(0).integers(-64, 65, (3, segment.length)).astype(float)
    assert (secure_sum(ring, [[Part(row)] for row in values]).decoded() == values.sum(0)).all()


def test_an_upload_says_nothing_even_once_its_self_mask_is_known():
    ring = statistics_ring(3 * BLOCK)
    uploads, cohort, seeds = mask_all(ring, [[Part(np.zeros(ring.length))]] * 3)
    with pytest.raises(Refusal, match="did not cancel"):
        remove_self_masks(uploads[0], cohort, {"site-0": seeds["site-0"]})
    assert chisquare(np.bincount(uploads[0].view(np.uint8))).pvalue > 1e-9
    assert len(np.unique(uploads[0])) == len(uploads[0]), "no stretch of a mask is used twice"


def test_a_sum_that_lacks_an_upload_is_noticed():
    ring = statistics_ring(4)
    uploads, cohort, seeds = mask_all(ring, [[Part(np.ones(4))]] * 3)
    del seeds["site-2"]
    with pytest.raises(Refusal, match="did not cancel"):
        remove_self_masks(uploads[0] + uploads[1], cohort, seeds)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 16.001, -150])
def test_a_value_out_of_range_is_withheld_and_never_clipped(value):
    layout = layout_of(BLOCK + 1)
    difference = np.zeros(BLOCK + 1, np.float32)
    difference[-1] = value
    with pytest.raises(Refusal, match="withheld"):
        encode(training_ring(layout), training_vector(difference, layout, 0.001))


def test_a_share_above_one_is_refused():
    layout = layout_of(1)
    with pytest.raises(Refusal):
        encode(training_ring(layout), training_vector(np.ones(1, np.float32), layout, 1.5))


def test_a_ring_that_could_wrap_cannot_be_made():
    with pytest.raises(ValidationError, match="overflow"):
        Ring(bits=32, averages=False, segments=(Segment(length=1, whole_bits=4, fraction_bits=26),))


def test_an_update_moves_summed_weights_only_and_keeps_variances_positive():
    layout = layout_of(2, variances=2)
    ring = training_ring(layout)
    model = GlobalWeights.of(np.array([1, 2, 1e-5, 3, 7, 8], np.float32))
    difference = np.array([0.5, -4, -1e-5, 1], np.float32)
    total = SumResult(ring, encode(ring, training_vector(difference, layout, 1)))
    assert updated(model, total, layout).weights.tolist() == [1.5, -2, 0, 4, 7, 8]


@pytest.mark.parametrize(
    "ring",
    [
        training_ring(layout_of(2 * BLOCK + 5)),
        noisy_ring(layout_of(4 * BLOCK + 5), [0.01], 3),
        statistics_ring(3),
    ],
)
def test_tags_add_up_and_no_change_to_a_sum_passes(ring):
    key, random = secrets.token_bytes(32), np.random.default_rng(0)
    origin = SumOrigin(context=CONTEXT, cohort="2" * 64, sites=("a", "b", "c"), absent=())
    total = zeros(ring, tagged=True)
    for site in origin.sites:
        vector = [Part(random.uniform(-4, 4, each.length), 1 / 3) for each in ring.segments]
        add_tag(words := encode(ring, vector, tagged=True), key, origin, site)
        total += words
    assert has_true_tag(total, key, origin)
    assert not has_true_tag(total, secrets.token_bytes(32), origin)
    assert not has_true_tag(total, key, origin.model_copy(update={"sites": ("a", "b")}))
    # The top bit is the hardest: any even multiple of it vanishes.
    top = total.dtype.type(1 << (ring.bits - 1))
    words = sum(map(ring.words_of, ring.segments))
    edges = {0, BLOCK - 1, BLOCK, 2 * BLOCK, words - 1, words, len(total) - 1}
    for places in ([n] for n in edges if n < len(total)), [[0, 1]]:
        for place in places:
            forged = total.copy()
            forged[place] ^= top
            assert not has_true_tag(forged, key, origin)
