"""Which split each patient of a site serves: as declared, by date, or else by a hash of the id."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date

from fedward_client.data.dataset import Dataset, Example
from fedward_client.data.duplicates import exact_copies, join_patients, near_copies
from fedward_core.study.config import Study
from fedward_core.study.splits import Split, split_of


def splits_of(examples: Sequence[Example], study: Study) -> dict[str, Split]:
    """Each patient's split. `examples` are all of a site's, as `load_site` gives them.

    A split that the site declares for nobody is drawn from its training and undeclared patients.
    The draw depends on the patient's own id and the seed alone, so adding a patient moves nobody.
    One person under two ids serves the split that is nearer to training.
    """
    declared = {example.split for example in examples} - {None, Split.TRAIN}
    if study.test_from:
        declared.add(Split.TEST)
    splits = {}
    for patient, theirs in _by_patient(examples).items():
        own = next((example.split for example in theirs if example.split), Split.TRAIN)
        if study.test_from and (_first_day(theirs) or date.min) >= study.test_from:
            own = Split.TEST
        elif own is Split.TRAIN:
            ids = {example.former_id or patient for example in theirs} | {patient}
            drawn = {split_of(name, study.splitting_seed) for name in ids}
            drawn = {Split.TRAIN if split in declared else split for split in drawn}
            own = next(split for split in Split if split in drawn)
        splits[patient] = theirs[0].assigned_split or own
    return splits


def align_sites(datasets: Mapping[str, Dataset], study: Study) -> dict[str, Dataset]:
    """For a simulation: patients of different sites who share an image get one split.

    It is a declared split if one of them has any, and otherwise that of the first site by name.
    The datasets' pins carry the result to the sites' own readings.
    """
    splits = {site: splits_of(dataset.examples, study) for site, dataset in datasets.items()}
    own = [(site, example) for site in sorted(datasets) for example in datasets[site].examples]
    # Joined patients take the least name, so the names are numbers in order of precedence.
    order = sorted(own, key=lambda each: each[1].split is None)
    patients = list(dict.fromkeys((site, example.patient) for site, example in order))
    names = {patient: f"{place:09}" for place, patient in enumerate(patients)}
    pooled = [replace(e, patient=names[site, e.patient], has_patient_id=True) for site, e in own]
    distinct = list({example.digest: example for example in pooled}.values())
    joined = join_patients(pooled, [*exact_copies(pooled), *near_copies(distinct)])
    examples = defaultdict(list)
    for (site, example), leader in zip(own, joined, strict=True):
        first_site, first = patients[int(leader.patient)]
        split = splits[first_site][first]
        moved = split != splits[site][example.patient]
        examples[site].append(replace(example, assigned_split=split) if moved else example)
    return {site: dataset.with_examples(examples[site]) for site, dataset in datasets.items()}


def split_faults(examples: Sequence[Example], study: Study) -> Iterator[tuple[Example, str, str]]:
    """The examples of patients who have no one split, each with the reason and the remedy."""
    for patient, theirs in _by_patient(examples).items():
        sides = {example.split: example.file for example in theirs if example.split}
        first = _first_day(theirs)
        if len(sides) > 1:
            where = " and ".join(f"{split} ({file})" for split, file in sides.items())
            reason = f"patient {patient} is declared in {where}"
            remedy = "Put all of a patient's files, and copies of them, in one split."
        elif not study.test_from:
            continue
        elif first is None:
            if all(example.labels is None for example in theirs):
                continue
            reason = f"patient {patient} has no date, and the study tests from {study.test_from}"
            remedy = "Fill in a 'date' column, or export DICOM with its StudyDate."
        elif sides and (Split.TEST in sides) != (first >= study.test_from):
            reason = (
                f"patient {patient} is declared in {next(iter(sides))} and was first examined on "
                f"{first}, while the study tests from {study.test_from}"
            )
            remedy = "Correct the split, or put `split: ''` under 'columns' in the site file."
        else:
            continue
        yield from ((example, reason, remedy) for example in theirs)


def _by_patient(examples: Sequence[Example]) -> dict[str, list[Example]]:
    grouped = defaultdict(list)
    for example in examples:
        grouped[example.patient].append(example)
    return grouped


def _first_day(examples: Sequence[Example]) -> date | None:
    return min((example.day for example in examples if example.day), default=None)
