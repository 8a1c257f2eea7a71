"""Finds images that a site holds twice, and keeps each on one side of every split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedward_client.data.dataset import Example
from fedward_client.data.imaging.fingerprint import OUTLINE_BYTES

_NEIGHBOURS = 8
_MAX_OUTLINE_FLIPS = 24
_LEAST_TEXTURE = 200
_LEAST_AGREEMENT = 0.8
"""Different real images, even of one examination, agreed on 0.72 of their texture at most."""

_Name = tuple[bool, str]
"""Whether a file stands in for the patient, and the name: real ids sort first."""


def exact_copies(examples: Iterable[Example]) -> list[list[Example]]:
    """Groups that give a model the very same pixels, whatever their format or header."""
    groups = defaultdict(list)
    for example in examples:
        groups[example.digest].append(example)
    return [group for group in groups.values() if len(group) > 1]


def near_copies(examples: Sequence[Example]) -> list[tuple[Example, Example]]:
    """Pairs that are one image saved twice, at another quality or size."""
    if len(examples) < 2:
        return []
    packed = b"".join(bytes.fromhex(example.picture.fingerprint) for example in examples)
    prints = np.frombuffer(packed, np.uint64).reshape(len(examples), -1)
    outlines, textures = np.hsplit(prints, [OUTLINE_BYTES // 8])
    peaks, pits = np.hsplit(textures, 2)
    pairs: set[tuple[int, int]] = set()
    for one, other in _sharing_a_band(outlines):
        close = _bits(outlines[one] ^ outlines[other]) <= _MAX_OUTLINE_FLIPS
        one, other = one[close], other[close]
        agreeing = _bits(peaks[one] & peaks[other] | pits[one] & pits[other])
        textured = _bits(peaks[one] | peaks[other] | pits[one] | pits[other])
        same = (textured >= _LEAST_TEXTURE) & (agreeing >= _LEAST_AGREEMENT * textured)
        pairs.update(zip(one[same].tolist(), other[same].tolist(), strict=True))
    return [(examples[one], examples[other]) for one, other in sorted(pairs)]


def _sharing_a_band(outlines: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Index pairs with 16 equal bits in one place: near copies have some, and few others do."""
    for band in np.ascontiguousarray(outlines).view(np.uint16).T:
        order = np.argsort(band, kind="stable")
        for gap in range(1, _NEIGHBOURS + 1):
            one, other = order[:-gap], order[gap:]
            equal = band[one] == band[other]
            yield one[equal], other[equal]


def _bits(words: np.ndarray) -> np.ndarray:
    return np.asarray(np.bitwise_count(words).sum(axis=1))


def not_one_person(groups: Sequence[Sequence[Example]]) -> dict[str, str]:
    """The copies that must join nobody, each with the reason.

    Two ids with an image in common are one person. An image under many ids is a logo or a test
    pattern, and an id that shares images with several others is a misfiled folder. To join those
    would let one added patient change the splits of many.
    """
    reasons: dict[str, str] = {}
    pairs = []
    partners = defaultdict[str, set[str]](set)
    for group in groups:
        ids = {example.patient for example in group if example.has_patient_id}
        if len(ids) > 2:
            reason = f"the same image as {len(ids) - 1} other patients have, so it is nobody's"
            reasons |= dict.fromkeys((example.file for example in group), reason)
        elif len(ids) == 2:
            pairs.append(group)
            for patient in ids:
                partners[patient] |= ids - {patient}
    for group in pairs:
        with_id = (example for example in group if example.has_patient_id)
        hub = max(with_id, key=lambda e: (len(partners[e.patient]), e.patient)).patient
        if len(partners[hub]) > 1:
            original = next(e for e in group if e.has_patient_id and e.patient != hub)
            reason = (
                f"a duplicate of {original.file}, while patient {hub} shares images with "
                f"{len(partners[hub])} others"
            )
            reasons |= {example.file: reason for example in group if example.patient == hub}
    return reasons


def join_patients(
    examples: Sequence[Example], groups: Iterable[Sequence[Example]]
) -> list[Example]:
    """Give patients who share an image, even through others, one name: a real id if any."""
    leaders: dict[_Name, _Name] = {}

    def leader(example: Example) -> _Name:
        name = start = (not example.has_patient_id, example.patient)
        while name in leaders:
            name = leaders[name]
        if name != start:
            leaders[start] = name
        return name

    for group in groups:
        first, *others = sorted({leader(example) for example in group})
        leaders.update(dict.fromkeys(others, first))
    joined = []
    for example in examples:
        stands_in, patient = leader(example)
        if patient != example.patient:
            own = example.patient if example.has_patient_id else ""
            example = replace(example, patient=patient, has_patient_id=not stands_in, former_id=own)
        joined.append(example)
    return joined
