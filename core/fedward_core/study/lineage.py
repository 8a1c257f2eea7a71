"""What binds a study to the release that it starts from, and which settings it may change."""

from collections.abc import Iterator

from fedward_core.protocol.identity import is_signed_by
from fedward_core.study.charter import Charter
from fedward_core.study.config import Study
from fedward_core.study.release import Manifest, SignedManifest
from fedward_core.study.sources import Ancestor

_FREE = {
    *("name", "start_from", "rounds", "folds", "sweep", "census", "definitions"),
    *("seed", "split_seed", "test_from", "epsilon", "delta", "repeatable"),
    *("compare_alone", "noise_sweep", "tsne"),
}
_FREE_IN_TRAINING = {
    *("positive", "sensitivity", "specificity", "unit", "confidence", "guarantee"),
    *("strategy", "strategy_options", "patience", "penalty", "patches_kept", "learning_rate"),
    *("optimiser", "schedule", "augmentation", "batch_size", "local_epochs"),
    *("check_labels", "personalise"),
}


def lineage_of(manifest: Manifest) -> tuple[Ancestor, ...]:
    """The studies behind a release, its own first."""
    charter, study = manifest.charter, manifest.charter.study
    own = Ancestor(
        name=study.name,
        charter=charter.digest(),
        base=charter.base,
        sites=charter.sites,
        epsilon=study.epsilon,
    )
    return (own, *(study.start_from.lineage if study.start_from else ()))


def released_settings(manifest: Manifest) -> dict[str, object]:
    """The study's keys, with the values that its sweep chose."""
    chosen = next((row.setting for row in manifest.sweep if row.chosen), {})
    return dict(Study.model_validate(dict(manifest.charter.study) | chosen | {"sweep": {}}))


def changed_settings(study: Study, release: Manifest) -> list[str]:
    """The keys that belong to the release's model, and that `study` sets otherwise."""
    free, kept = _FREE | (_FREE_IN_TRAINING if study.rounds else set()), released_settings(release)
    return [key for key, value in study.shared() if key not in free and value != kept[key]]


def is_unvouched(release: Manifest, coordinator: str) -> bool:
    """Whether this federation's sites could not have checked where the weights came from."""
    return release.charter.unknown_weights or release.charter.coordinator != coordinator


def lineage_faults(charter: Charter, signed: SignedManifest | None) -> Iterator[str]:
    """For a charter with `start_from`. The release may be another coordinator's."""
    start = charter.study.start_from
    if not (signed and start and start.manifest == signed.manifest.digest()):
        yield "The starting release is not the one that the charter names."
        return
    release = signed.manifest
    if not is_signed_by(release.charter.coordinator, release, signed.signature):
        yield "The starting release is not signed by its coordinator."
    if start.lineage != lineage_of(release):
        yield "The charter's lineage is not that of its starting release."
    if charter.study.census:
        return
    if (charter.initial_weights, charter.layout) != (release.weights, release.charter.layout):
        yield "The charter has other weights than its starting release."
    if is_unvouched(release, charter.coordinator) and not charter.unknown_weights:
        yield "The charter passes off its starting release's weights as checked."
    for key in changed_settings(charter.study, release):
        yield f"The charter has another '{key}' than its starting release."
