"""What both forms of the network give beside a diagnosis: key frames, and boxes on them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from fedward_core.arrays import Pixels
from fedward_core.study.config import Study
from fedward_strategies.nn import network as standard
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.nn.backbone import Backbone
from fedward_strategies.recipes.chdnet.detector import Detector, Found
from fedward_strategies.recipes.chdnet.options import Options
from fedward_strategies.recipes.chdnet.plan import DETECT

_PIXELS_AT_ONCE = 32 * 128**2


class Network(standard.Network, ABC):
    """A *decision* is the choice of a class, or in a multi-label study each class's yes or no."""

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        super().__init__(study, fetch_pretrained=fetch_pretrained)
        self.options = Options.of(study)
        self.defects = self.options.defects(study)
        self.decisions = self.task.questions(len(study.classes))

    @abstractmethod
    def by_frame(self, frames: Tensor) -> Tensor:
        """(frames, width) What key frames are chosen by."""

    @abstractmethod
    def likeness(self, by_frame: Tensor, defect: int) -> Tensor:
        """(frames,) The higher, the better a frame shows the defect."""

    def make_backbone(self, fetch_pretrained: bool) -> Backbone:
        self._parts = super().make_backbone(fetch_pretrained)
        return self._parts

    def add_detector(self, fetch_pretrained: bool) -> None:
        """Last of all, since stored weights lie in the order in which the parts were added."""
        detects = self.options.has_faster_rcnn(self.study)
        self.detector = Detector(self.study, self._parts, fetch_pretrained) if detects else None
        self.train()

    def other_stages(self) -> Mapping[str, Collection[str]]:
        return {DETECT: self.detector.state_dict(prefix="detector.")} if self.detector else {}

    def fresh_parameters(self) -> Iterator[nn.Parameter]:
        # Not the variance: as fast as the head, it would give up on whatever is not yet learnt.
        yield from super().fresh_parameters()
        yield from self.detector.fresh_parameters() if self.detector else ()

    @torch.no_grad()
    def frame_features(self, frames: Pixels) -> Tensor:
        """`by_frame`, whatever mode the network is in."""
        was_training, step = self.training, max(1, _PIXELS_AT_ONCE // self.study.image_size**2)
        parts = np.split(frames, range(step, len(frames), step))
        self.eval()
        rows = torch.cat([self.by_frame(as_batch([part], self.device)[0]) for part in parts])
        self.train(was_training)
        return rows

    @torch.no_grad()
    def key_frames(self, by_frame: Tensor, defect: int) -> list[int]:
        """The rows that show the defect best, the best first."""
        order = self.likeness(by_frame, defect).argsort(descending=True, stable=True)
        best: list[int] = order[: self.options.key_frames].tolist()
        return best

    @property
    def finds_boxes(self) -> bool:
        """False too if too few sites had boxes to learn from."""
        return bool(self.detector and self.detector.is_trained)

    def boxes(self, frames: Tensor) -> list[list[Found]]:
        """For each frame, the likeliest box first."""
        assert self.detector is not None, "callers ask `finds_boxes` first"
        return self.detector.find(frames)
