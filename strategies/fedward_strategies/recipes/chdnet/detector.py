"""torchvision's Faster R-CNN, on a feature pyramid over the classifier's backbone or its own."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from fedward_core.errors import InputError
from fedward_core.study.config import Study
from fedward_strategies.nn.backbone import Backbone, backbone_of
from fedward_strategies.recipes.chdnet.maps import maps_of, trial_maps
from fedward_strategies.recipes.chdnet.options import SHARED, Options
from fedward_strategies.statistics.task import task_of

ANCHOR_SIDES = (16, 32, 64, 128, 256)
ANCHOR_RATIOS = (0.5, 1.0, 2.0)
SUPPRESSED_OVERLAP = 0.3
"""Two boxes of one defect do not overlap, so suppression is stricter than for street scenes."""
MAX_BOXES = 10
_LEVELS = ("0", "1", "2", "3")
_POOLED_SIDE = 7


@dataclass(frozen=True)
class Size:
    """The widths and proposal counts of a detector."""

    channels: int
    hidden: int
    proposals: int
    sampled_regions: int


SMALL = Size(channels=64, hidden=256, proposals=48, sampled_regions=32)
FULL = Size(channels=256, hidden=1024, proposals=1000, sampled_regions=512)


class Found(NamedTuple):
    """A box that the detector found, in prepared pixels."""

    box: tuple[float, float, float, float]
    kind: int
    """See `kind_of`."""
    score: float


def kind_of(labels: Sequence[int], study: Study) -> int | None:
    """What a box of these classes is to the detector, or None if that cannot be told.

    Where classes exclude each other the classifier names the finding, so all boxes are one kind.
    """
    if task_of(study).exclusive:
        return 0
    return labels[0] if len(labels) == 1 else None


class Pyramid(nn.Module):
    """A feature pyramid over a backbone's last four maps."""

    def __init__(self, backbone: Backbone, is_own: bool, channels: int) -> None:
        super().__init__()
        self._backbone = backbone
        self._layers = backbone.layers[-len(_LEVELS) :]
        self.own = backbone.module if is_own else None
        widths = [layer.width for layer in self._layers]
        self.network = FeaturePyramidNetwork(widths, channels, LastLevelMaxPool())
        self.out_channels = channels

    def forward(self, normalised: Tensor) -> dict[str, Tensor]:
        maps = maps_of(self._backbone, self._layers, normalised)
        levels = self.network(dict(zip(_LEVELS, maps, strict=False)))
        # Anchors take the maps' type, and half precision would move them by whole pixels.
        return {name: level.float() for name, level in levels.items()}


class Detector(nn.Module):
    """A Faster R-CNN that finds defects on key frames."""

    def __init__(self, study: Study, shared: Backbone, fetch_pretrained: bool) -> None:
        super().__init__()
        options = Options.of(study)
        is_own = options.detector != SHARED
        backbone = _own_backbone(study, options.detector, fetch_pretrained) if is_own else shared
        layers = backbone.layers[-len(_LEVELS) :]
        if len(layers) < len(_LEVELS) or not trial_maps(backbone, layers, study.image_size):
            raise InputError(
                f"At {study.image_size} pixels, '{options.detector if is_own else study.model}' "
                "lacks the four feature maps that the detector reads.",
                "Under 'recipe_options', write 'detector: resnet18' or 'detector: none'.",
            )
        size = FULL if is_own else SMALL
        kinds = task_of(study).questions(len(study.classes))
        predictor = FastRCNNPredictor(size.hidden, 1 + kinds)
        for parameter in predictor.parameters():
            nn.init.zeros_(parameter)
        self.rcnn = FasterRCNN(
            Pyramid(backbone, is_own, size.channels),
            min_size=study.image_size,
            max_size=study.image_size,
            image_mean=backbone.pixel_mean,
            image_std=backbone.pixel_std,
            rpn_anchor_generator=AnchorGenerator([(s,) for s in ANCHOR_SIDES], ANCHOR_RATIOS),
            rpn_pre_nms_top_n_train=size.proposals,
            rpn_pre_nms_top_n_test=size.proposals,
            rpn_post_nms_top_n_train=size.proposals,
            rpn_post_nms_top_n_test=size.proposals,
            box_roi_pool=MultiScaleRoIAlign(list(_LEVELS), _POOLED_SIDE, sampling_ratio=2),
            box_head=TwoMLPHead(size.channels * _POOLED_SIDE**2, size.hidden),
            box_predictor=predictor,
            box_batch_size_per_image=size.sampled_regions,
            box_score_thresh=options.box_threshold,
            box_nms_thresh=SUPPRESSED_OVERLAP,
            box_detections_per_img=MAX_BOXES,
        )
        self._backbone = backbone
        self._learns_statistics = is_own and study.pretrained is False
        self.requires_grad_(False)

    @property
    def is_trained(self) -> bool:
        """Its last layer starts from zeros, and stays so if too few sites had boxes."""
        return bool(self.rcnn.roi_heads.box_predictor.cls_score.weight.any())

    def fresh_parameters(self) -> list[nn.Parameter]:
        parts = (self.rcnn.backbone.network, self.rcnn.rpn, self.rcnn.roi_heads)
        return [parameter for part in parts for parameter in part.parameters()]

    def loss(
        self,
        frames: Tensor,
        boxes: Sequence[Tensor],
        kinds: Sequence[Tensor],
        precision: Callable[[], AbstractContextManager[None]],
    ) -> Tensor:
        """The sum of the proposals' two losses and the boxes' two. Only the pyramid is inexact."""
        self._backbone.module.train(self._learns_statistics)
        given = [{"boxes": b, "labels": k + 1} for b, k in zip(boxes, kinds, strict=True)]
        images, targets = self.rcnn.transform(frames, given)
        with precision():
            levels = self.rcnn.backbone(
                images.tensors.contiguous(memory_format=torch.channels_last)
            )
        proposals, first = self.rcnn.rpn(images, levels, targets)
        _, second = self.rcnn.roi_heads(levels, proposals, images.image_sizes, targets)
        return torch.stack([*first.values(), *second.values()]).sum()

    @torch.no_grad()
    def find(self, frames: Tensor) -> list[list[Found]]:
        """For each frame, the likeliest box first."""
        self.eval()
        self._backbone.module.eval()
        return [
            [
                Found(tuple(box), label - 1, score)
                for box, label, score in zip(
                    *(each[key].tolist() for key in ("boxes", "labels", "scores")), strict=True
                )
            ]
            for each in self.rcnn(frames)
        ]


def _own_backbone(study: Study, model: str, fetch_pretrained: bool) -> Backbone:
    """A file of weights is the classifier's, and serves only a detector of the same model."""
    pretrained = study.pretrained if model == study.model else study.pretrained is not False
    own = study.model_copy(update={"model": model, "pretrained": pretrained, "trainable": "all"})
    remedy = "Under 'recipe_options', set 'detector' to shared, to none or to another timm name."
    try:
        return backbone_of(own, fetch_pretrained)
    except InputError as error:
        raise InputError(error.cause, remedy) from error
    except (OSError, RuntimeError) as error:
        cause = f"The detector's weights, '{model}', could not be loaded: {str(error)[:300]}"
        raise InputError(cause, remedy) from error
