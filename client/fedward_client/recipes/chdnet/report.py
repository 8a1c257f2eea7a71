"""How well the detector finds the boxes that were drawn on a site's test patients."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from fedward_client.evaluation.sections import FinishedStudy, ReportSection
from fedward_core.progress import Progress
from fedward_core.records import Record
from fedward_core.report import render
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.release import Estimate, Manifest
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample
from fedward_strategies.recipes.chdnet.options import NO_DETECTOR, Options
from fedward_strategies.statistics.metrics import patient_rate

if TYPE_CHECKING:
    from fedward_strategies.recipes.chdnet.model import Network


class BoxRates(Record):
    """The detector's precision and recall for one kind of box."""

    name: str
    drawn: int
    found: int
    precision: Estimate | None
    recall: Estimate | None


class Detection(ReportSection):
    """The detector's precision and recall on a site's test patients."""

    FILE = "detection"

    trained: bool
    kinds: tuple[BoxRates, ...]

    @classmethod
    def measure(cls, finished: FinishedStudy) -> Self | None:
        learner = finished.learner
        network = cast("Network", learner.loaded_network())
        if network.options.detector == NO_DETECTOR:
            return None
        if not network.finds_boxes:
            return cls(trained=False, kinds=())
        kinds = box_rates(network, learner.samples(Split.TEST), learner.progress)
        return cls(trained=True, kinds=tuple(each for each in kinds if each.drawn or each.found))

    def html(self, manifest: Manifest) -> str:
        options = Options.of(manifest.charter.study)
        return render(
            __package__, "report.html", detection=self, options=options, needed=MIN_PATIENTS
        )


def box_rates(network: "Network", samples: Sequence[Sample], progress: Progress) -> list[BoxRates]:
    """On the frames that have boxes. Each patient weighs one."""
    from fedward_strategies.nn.augment import as_batch
    from fedward_strategies.recipes.chdnet.boxes import boxed_frames, hits

    study = network.study
    names = ("Any class",) if network.task.exclusive else study.classes
    found: list[list[tuple[str, bool]]] = [[] for _ in names]
    drawn: list[list[tuple[str, bool]]] = [[] for _ in names]
    frames = [frame for sample in samples for frame in boxed_frames(sample, study)]
    for done, frame in enumerate(frames):
        progress("Finding boxes", done, len(frames))
        (boxes,) = network.boxes(as_batch([frame.pixels()], network.device)[0])
        matched = hits(boxes, frame)
        for box, match in zip(boxes, matched, strict=True):
            found[box.kind].append((frame.sample.patient, match is not None))
        for place, kind in enumerate(frame.kinds):
            drawn[kind].append((frame.sample.patient, place in matched))
    return [
        BoxRates(name=name, drawn=len(d), found=len(f), precision=_rate(f), recall=_rate(d))
        for name, d, f in zip(names, drawn, found, strict=True)
    ]


def _rate(outcomes: Sequence[tuple[str, bool]]) -> Estimate | None:
    patients = np.unique([patient for patient, _ in outcomes], return_inverse=True)[1]
    return patient_rate(np.array([hit for _, hit in outcomes], bool), patients)
