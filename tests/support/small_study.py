"""Real studies of plain images and a tiny network, run to their end in one process."""

from contextlib import ExitStack, closing
from unittest import mock

import numpy as np
from PIL import Image

from fedward.demo.breast_images import CLASSES, picture
from fedward.demo.breast_sites import HOSPITALS
from fedward.simulation import run
from fedward.simulation.output import Output
from fedward.simulation.prepare import prepare
from fedward_client.home import DataSource
from fedward_client.runtime.router import MessageRouter
from fedward_client.runtime.study_work import StudyWork
from fedward_core.files import write_csv
from fedward_core.progress import silent
from fedward_strategies.recipes.study_file import new_study
from tests.support.run_study import run_study

NORTH = HOSPITALS["north"]
TINY = {"modality": "ultrasound", "model": "test_resnet", "pretrained": False, "image_size": 32}
STUDY = new_study(
    name="findings",
    classes=("mass", "<b>shadow</b>"),
    multi_label=True,
    trainable="head",
    pooling=("mean", "spread"),
    rounds=3,
    **TINY,
)
FINDINGS = {"normal": "none", "benign": "mass", "malignant": "mass|<b>shadow</b>"}
# Trained long enough that its scores spread over the grid, and its sets differ.
LESIONS = new_study(
    name="lesions", classes=CLASSES, rounds=1, local_epochs=5, learning_rate=0.005, **TINY
)


def write_pictures(folder, seed, count, hospital=NORTH, images_a_patient=None, words=FINDINGS):
    random, rows = np.random.default_rng(seed), []
    folder.mkdir()
    for number in range(count):
        label = random.choice(CLASSES)
        Image.fromarray(picture(label, hospital.scanner, random)).save(folder / f"{number}.png")
        patient = f"p{seed}-{number // images_a_patient}" if images_a_patient else ""
        sex = ("F", "<i>M</i>")[number % 2]
        rows.append((f"{number}.png", words.get(label, label), patient, sex, 20 + number % 60))
    write_csv(folder / "labels.csv", ("file", "label", "patient", "sex", "age"), rows)
    return folder


def finished(root, study, large=150, **how):
    sizes = {"large": large, "small": 30, "third": 30}
    sources = {
        name: DataSource(folder=write_pictures(root / name, seed, sizes[name], **how))
        for seed, name in enumerate(sizes)
    }
    return run_in_process(study, sources, Output(root / "out"))


def run_in_process(study, sources, output, caches=None):
    """The real sites, secure sums and ledgers, under noise that is the same in every run."""
    charter, _ = prepare(repeatable(study), sources, output, silent, caches=caches)
    _run_to_the_end(output, charter)
    return output


def repeatable(study):
    return study.model_copy(update={"repeatable": True})


def without_processes():
    """Within it, `simulate` calls each site where it would send it a message."""
    return mock.patch.multiple(run, run_to_the_end=_run_to_the_end, SiteProcesses=mock.Mock())


def _run_to_the_end(output, charter, *_):
    with ExitStack() as stack:
        sites = {
            n: stack.enter_context(closing(MessageRouter(output.site(n), StudyWork)))
            for n in charter.sites
        }

        def exchange(packets, needed):
            return ((name, sites[name].gate.answer(packet)) for name, packet in packets.items())

        return run_study(output.coordinator, charter, exchange, output.release)
