"""One epoch of ResNet-18 in all its layers: a site's round, against a tutorial's loop."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.peers import tutorial
from benchmarks.support.comparison import Comparison, Setup
from benchmarks.support.recipe_task import learners_of
from benchmarks.support.stopwatch import timed
from benchmarks.support.synthetic import CLASSES, breast_study, write_scans
from fedward_client.data.load import load_site
from fedward_client.data.study_data import StudyData
from fedward_client.training.device import training_dtype
from fedward_client.training.trainer import epochs_and_steps
from fedward_core.study.splits import Split
from fedward_core.training.site import Objective
from fedward_strategies.recipes.base.site import balanced_loss
from fedward_strategies.statistics.task import SINGLE_LABEL

IMAGES = 6 * tutorial.BATCH
PEER = "a tutorial PyTorch loop"


def compare(setup: Setup) -> Iterator[Comparison]:
    has_bfloat16 = training_dtype(torch.device("cpu")) is torch.bfloat16
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch("torch.cuda.is_available", return_value=False),
    ):
        folder, cache = Path(scratch) / "scans", Path(scratch) / "cache"
        files = write_scans(folder, IMAGES)
        theirs = _tutorial_rate(files, bfloat16=False)
        with patch("torch.cpu._is_avx512_bf16_supported", return_value=False):
            ours = _our_rate(folder, cache)
        yield Comparison("Training ResNet-18 in float32", "/s", ours, PEER, theirs, at_least=2)
        if has_bfloat16:
            work, ours = "Training ResNet-18 in bfloat16", _our_rate(folder, cache)
            yield Comparison(work, "/s", ours, PEER, theirs, at_least=2)
            theirs = _tutorial_rate(files, bfloat16=True)
            yield Comparison("The same", "/s", ours, "that loop with autocast", theirs)


def _tutorial_rate(files: tutorial.Labelled, bfloat16: bool) -> float:
    model = tutorial.pretrained(len(CLASSES))
    with timed("The tutorial's epoch") as epoch:
        tutorial.train_epoch(model, files, bfloat16)
    return len(files) / epoch.seconds


def _our_rate(folder: Path, cache: Path) -> float:
    """The files were decoded beforehand, as they are once for a whole study."""
    study = breast_study(model=tutorial.MODEL, image_size=tutorial.SIZE, batch_size=tutorial.BATCH)
    data = StudyData(load_site(folder, study, cache), study, lambda _: Split.TRAIN)
    cases = data.cases[Split.TRAIN]
    with learners_of(study, {"site": data.split_data()}) as learners, timed("Our round") as round_:
        learners["site"].train(Objective(balanced_loss(cases, SINGLE_LABEL), 0), 1)
    epochs, _ = epochs_and_steps(len(cases), study.optimiser_in(1))
    return epochs * len(cases) / round_.seconds
