"""From a study file to a charter: the initial weights, and room on disk for the evidence."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from safetensors import safe_open

from fedward_core.errors import FedwardError, InputError
from fedward_core.files import write_atomic
from fedward_core.study.charter import MAX_SITES, MIN_COHORT, Charter
from fedward_core.study.config import Study
from fedward_core.study.lineage import is_unvouched
from fedward_core.study.release import SignedManifest
from fedward_core.training.weights import Layout, Weights, weights_digest
from fedward_server.home import CoordinatorHome
from fedward_server.studies.starting import given_model, starting_release
from fedward_strategies.charter import draw_up_charter
from fedward_strategies.recipes import stages_of
from fedward_strategies.secure_sum.fixed_point import as_bytes
from fedward_strategies.starting_weights import (
    POSITIONS,
    may_be_published,
    seeded_network,
    unexplained,
)


def initial_weights(study: Study) -> tuple[Layout, Weights]:
    """Only the coordinator fetches pretrained weights; the sites get them from it."""
    if given := given_model(study):
        return given
    import torch

    if isinstance(study.pretrained, str):
        path = Path(study.pretrained)
        # Other formats are pickles, which can run code as they load.
        if path.suffix != ".safetensors" or not path.is_file():
            raise InputError(
                f"'pretrained' names {path}, which is not a .safetensors file.",
                "Set it to true, to false, or to the model's model.safetensors file.",
            )
    try:
        network = seeded_network(study, fetch_pretrained=study.pretrained is not False)
    except FedwardError:
        raise
    except Exception as error:
        if study.backbone:
            raise InputError(
                f"The weights of '{study.model}' have another shape than its config.json "
                f"describes: {' '.join(str(error).split())[:300]}",
                "Check that both files are of one model, and download them again.",
            ) from error
        raise FedwardError(
            f"The weights of '{study.model}' could not be loaded: {str(error)[:300]}",
            "Check that this machine reaches huggingface.co, or set 'pretrained' in the study "
            "file to that model's .safetensors file, or to false.",
        ) from error
    try:
        with torch.no_grad():
            network.eval().features(torch.zeros(1, 3, study.image_size, study.image_size), [1])
    except (AssertionError, RuntimeError) as error:
        raise InputError(
            f"'{study.model}' cannot take images of {study.image_size} pixels: {error}",
            "Change 'image_size' or 'model' in the study file.",
        ) from error
    return network.layout, network.read_weights()


def launch(
    home: CoordinatorHome,
    study: Study,
    sites: Mapping[str, str],
    layout: Layout,
    weights: Weights,
    quorum: int | None = None,
    min_cohort: int = MIN_COHORT,
    base: SignedManifest | None = None,
) -> Charter:
    """Without a `quorum`, every step waits for every site. With a `base`, it is a recalibration."""
    check_numbers(len(sites), quorum, min_cohort)
    coordinator = home.identity().public_key
    kept = base.manifest.digest() if base else None
    positions, is_unknown = b"", False
    if start := starting_release(study):
        base, is_unknown = start, not study.census and is_unvouched(start.manifest, coordinator)
    if study.pretrained is not False and not (base or study.census):
        is_unknown = not may_be_published(study)
        if not is_unknown:
            positions, seeded = _published_positions(study), seeded_network(study)
            is_unknown = seeded.layout != layout or any(unexplained(seeded, weights, positions))
    digest = weights_digest(weights)
    charter = draw_up_charter(
        study, coordinator, sites, layout, digest, min_cohort, quorum, kept, is_unknown
    )
    _require_disk(home.path, charter)
    files = home.study(charter.digest())
    write_atomic(files.initial_weights, as_bytes(weights))
    if positions and not is_unknown:
        write_atomic(files.positions, positions)
    if base:
        base.save(files.base)
    charter.save(files.charter)
    return charter


def _published_positions(study: Study) -> bytes:
    """From the file that the weights came from. Empty if it has none."""
    import timm
    from huggingface_hub import try_to_load_from_cache

    if study.backbone:
        from fedward_strategies.consortium.hub_weights import read_weights

        positions = read_weights(study).get(POSITIONS)
        return b"" if positions is None else positions.numpy().tobytes()
    path: object = study.pretrained
    if path is True:
        config = timm.models.get_pretrained_cfg(study.model)
        repository = config.hf_hub_id if config else None
        path = try_to_load_from_cache(repository, "model.safetensors") if repository else None
    if not isinstance(path, str):
        return b""
    with safe_open(path, "np") as file:
        names = file.keys()
        return bytes(file.get_tensor(POSITIONS).tobytes()) if POSITIONS in names else b""


def check_numbers(sites: int, quorum: int | None, min_cohort: int) -> None:
    if min_cohort < 2:
        raise InputError(
            f"A minimum cohort of {min_cohort} would show one site's numbers to the coordinator.",
            f"Choose {MIN_COHORT}, or 2 if every site's policy allows that.",
        )
    if sites < min_cohort:
        raise InputError(
            f"Too few sites: have {sites}, need {min_cohort}. With fewer, a site could subtract "
            "its own update from the sum and read another's.",
            "Add a site. Two can work alone only if both allow a cohort of two in their policy.",
        )
    if sites > MAX_SITES:
        raise InputError(f"Too many sites: {sites}.", f"Name at most {MAX_SITES}.")
    if quorum is not None and not min_cohort <= quorum <= sites:
        raise InputError(
            f"A quorum of {quorum} is not between the minimum cohort, {min_cohort}, and the "
            f"number of sites, {sites}.",
            "Choose one in that range, or leave it out to wait for every site.",
        )


def _require_disk(folder: Path, charter: Charter) -> None:
    vectors = sum(s.rounds * s.ring.length * s.ring.bits // 8 for s in stages_of(charter))
    # Each upload and the sum; then the initial weights, and the release in the home and beside it.
    needed = vectors * (len(charter.sites) + 1) + 3 * 4 * charter.layout.size()
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise FedwardError(
            f"The study's evidence needs {needed / 1e9:.1f} GB, "
            f"and {folder} has {free / 1e9:.1f} GB free.",
            "Free some space, or lower 'rounds' or 'trainable' in the study file.",
        )
