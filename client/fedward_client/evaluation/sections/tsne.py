"""A t-SNE map of what the shared model sees in a site's test images."""

from typing import Self

import numpy as np

from fedward_client.evaluation.sections import FinishedStudy, ReportSection, evenly
from fedward_core.report import GREY, PALETTE, plot, render, svg
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.release import Manifest
from fedward_core.study.splits import Split
from fedward_strategies.statistics.task import task_of

MAX_EXAMPLES = 1000
PERPLEXITY = 30
_MARKERS = "o^sDv"


class Tsne(ReportSection):
    """A t-SNE map of the features of a site's test images."""

    FILE = "tsne"

    points: tuple[tuple[float, float], ...]
    classes: tuple[int | None, ...]
    """Each point's rarest true class, if it has any."""

    @classmethod
    def measure(cls, finished: FinishedStudy) -> Self | None:
        study, learner = finished.manifest.charter.study, finished.learner
        truth = learner.true_cases(Split.TEST).truth
        if not study.tsne or len(truth) < MIN_PATIENTS:
            return None
        from sklearn.manifold import TSNE

        chosen, embedding = (
            evenly(len(truth), MAX_EXAMPLES),
            learner.network.layout.embedding_width,
        )
        features, truth = learner.features(Split.TEST)[chosen, :-embedding], truth[chosen]
        if not (spread := features.std(axis=0)).any():
            return None
        varied = features[:, spread > 0] / spread[spread > 0]
        perplexity = min(PERPLEXITY, (len(varied) - 1) / 3)
        start = "pca" if varied.shape[1] > 1 else "random"
        points = TSNE(perplexity=perplexity, init=start, random_state=0).fit_transform(varied)
        rarest = np.where(truth, truth.sum(axis=0), np.inf).argmin(axis=1).tolist()
        return cls(
            points=points.astype(float).round(2).tolist(),
            classes=[n if row.any() else None for n, row in zip(rarest, truth, strict=True)],
        )

    def html(self, manifest: Manifest) -> str:
        study, points = manifest.charter.study, np.array(self.points)
        classes = np.array(self.classes, object)
        shown = sorted(set(self.classes), key=lambda number: -1 if number is None else number)
        with plot(7.2, 4.2) as figure:
            axes = figure.subplots()
            marks = [
                axes.scatter(
                    points[classes == n, 0],
                    points[classes == n, 1],
                    s=14,
                    color=GREY if n is None else PALETTE[n % len(PALETTE)],
                    marker="." if n is None else _MARKERS[n // len(PALETTE) % len(_MARKERS)],
                )
                for n in shown
            ]
            axes.set_axis_off()
            names = ["No finding" if n is None else study.classes[n] for n in shown]
            figure.legend(marks, names, loc="outside right center", ncols=1 + len(shown) // 18)
            picture = svg(figure)
        return render(
            __package__, "tsne.html", picture=picture, count=len(points), task=task_of(study)
        )
