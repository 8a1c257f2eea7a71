"""Reads every few frames of the training patients' clips, for a study that pre-trains on them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from fedward_client.data.dataset import Example, Notice
from fedward_client.data.decoded import DecodedImage, DecodeFailure, Reading
from fedward_client.data.labels.join import Labelled
from fedward_client.data.labels.site_file import SiteFile
from fedward_client.data.reading.cache import read_pixels
from fedward_client.data.reading.reader import Reader
from fedward_client.data.study_data import serving_splits
from fedward_core.errors import InputError
from fedward_core.study.charter import MIN_SITE_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import StridedClip, strided
from fedward_strategies.recipes.triplet.options import Options


def add_strided_clips(
    labelled: Labelled, study: Study, folder: Path, reader: Reader, site: SiteFile
) -> None:
    """Strided frames are kept beside the evenly spread ones, which all else goes on using."""
    examples, named = labelled.examples, site.lesion_model
    options = Options.of(study)
    if not options.pretrain_rounds:
        return
    # Not at the top, where every decoding process would wait for it.
    from fedward_client.recipes.triplet.lesion_model import LesionModel

    model = LesionModel(named, study) if named else None
    splits = serving_splits(examples, study)
    clips = [
        example
        for example in examples
        if example.picture.stored_frames > options.stride and splits[example.patient] == Split.TRAIN
    ]
    paths = [folder / clip.file for clip in clips]
    numbers = [
        strided(clip.picture.stored_frames, options.stride, options.footage_frames)
        for clip in clips
    ]
    own = shown = reader.read(paths, numbers)
    if model:
        shown = replace(reader, preprocessing=model.preprocessing).read(paths, numbers)

    found: dict[str, StridedClip] = {}
    notices = []
    for clip, frames, picture, for_model in zip(clips, numbers, own, shown, strict=True):
        picture, for_model = _settled(clip, picture), _settled(clip, for_model)
        if isinstance(picture, DecodeFailure) or isinstance(for_model, DecodeFailure):
            refusal = next(each for each in (picture, for_model) if isinstance(each, DecodeFailure))
            text = f"left out of pre-training: {refusal.reason}"
            notices.append(Notice(clip.file, text, refusal.remedy))
            continue
        found[clip.file] = StridedClip(
            numbers=frames,
            frames=partial(read_pixels, reader.cache, picture),
            digest=f"{picture.pixel_hash} {model.digest if model else ''}",
            shows_lesion=model.judge(partial(read_pixels, reader.cache, for_model))
            if model
            else None,
        )
    examples = [replace(example, footage=found.get(example.file)) for example in examples]
    labelled.examples = examples
    labelled.notices += [*_about_the_site(examples, found, options), *notices]


def _settled(clip: Example, reading: Reading) -> DecodedImage | DecodeFailure:
    """A passing fault stops the reading. To go on would change the data from run to run."""
    if isinstance(reading, DecodeFailure) and not reading.lasting:
        reason = reading.reason
    elif isinstance(reading, DecodedImage) and reading.source != clip.picture.source:
        reason = "changed while it was being read"
    else:
        return reading
    raise InputError(
        f"{clip.file} cannot be read for pre-training: {reason}.",
        "Run again, or list it under 'exclude' in the site file.",
    )


def _about_the_site(
    examples: Sequence[Example], found: Mapping[str, StridedClip], options: Options
) -> list[Notice]:
    notices = []
    if (
        patients := len({each.patient for each in examples if each.file in found})
    ) < MIN_SITE_PATIENTS:
        text = (
            f"This site has no part in pre-training. Training patients with a clip of more than "
            f"{options.stride} frames: have {patients}, need {MIN_SITE_PATIENTS}."
        )
        remedy = (
            "Add clips, with labels or without. If too few sites have any, the study passes over "
            "pre-training and learns from the labels alone."
        )
        notices.append(Notice("", text, remedy))
    if stills := sum(e.labels is None and e.picture.stored_frames == 1 for e in examples):
        text = f"Unlabelled stills take no part in pre-training, and there are {stills}."
        notices.append(Notice("", text, "Label them, or export the clips that they come from."))
    return notices
