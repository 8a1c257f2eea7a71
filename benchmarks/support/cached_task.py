"""A task's studies in one process, on activations that are worked out once.

The stages, strategies, trainers and personalisation are the product's. What differs from
`fedward simulate`: sums are plain; frozen layers ran in bfloat16 where the processor has it; and
a training image is drawn from a few stored variations, not varied afresh.
"""

import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.support.recipe_task import headline_auc, study_in
from fedward_client.data.dataset import Example
from fedward_client.data.load import load_site
from fedward_client.data.study_data import cases_of
from fedward_client.training.centralised import alone_logits, fit
from fedward_client.training.device import training_precision
from fedward_client.training.learner import Learner
from fedward_core.files import sha256
from fedward_core.progress import silent
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample, SplitData
from fedward_strategies.driver import GlobalWeights, StudyState
from fedward_strategies.nn.augment import as_batch, augment
from fedward_strategies.nn.network import Network

CPU = torch.device("cpu")
VARIED_VIEWS = 3

SplitOf = Callable[[str], Split | None]
Rows = Mapping[Split, np.ndarray]


class Task:
    """A folder with a study.yaml and one subfolder a site. The last class is the disease."""

    def __init__(self, folder: Path, cache: Path, **settings: object) -> None:
        self.study = study_in(folder, **settings)
        self._cache = cache / folder.name
        self._datasets = {
            site.name: load_site(site, self.study, self._cache / site.name)
            for site in sorted(folder.iterdir())
            if site.is_dir()
        }
        self.sites = np.array([name for name, d in self._datasets.items() for _ in d.examples])
        self.examples: list[Example] = [
            example for dataset in self._datasets.values() for example in dataset.examples
        ]

    def rows(self, split_of: SplitOf, site: str | None = None) -> Rows:
        splits = np.array([split_of(example.patient) for example in self.examples])
        here = self.sites == site if site else True
        return {split: np.flatnonzero(here & (splits == split)) for split in Split}

    def names(self) -> list[str]:
        return list(self._datasets)

    def stored(self, what: object, extract: Callable[..., torch.Tensor]) -> torch.Tensor:
        """`extract(frames, counts)` for every example, kept under the name `what`."""
        name = sha256(json.dumps([what, self.study.image_size]).encode())[:16]
        path = self._cache / f"{name}.pt"
        if not path.exists():
            pixels = [d.pixels(n) for d in self._datasets.values() for n in range(len(d.examples))]
            with torch.no_grad(), training_precision(CPU):
                batches = (as_batch(pixels[n : n + 8], CPU) for n in range(0, len(pixels), 8))
                torch.save(torch.cat([extract(*batch) for batch in batches]), path)
        return torch.load(path, mmap=True)

    def auc(self, logits: np.ndarray, rows: np.ndarray) -> float:
        truth = cases_of([self.examples[row] for row in rows], self.study).truth
        return headline_auc(logits, truth, self.study.multi_label)


class Cached:
    """The study's network without its frozen layers, and their output for every example."""

    def __init__(self, task: Task) -> None:
        self.task, study = task, task.study
        self.network = network = Network(study, fetch_pretrained=True).eval()
        if study.is_frozen:
            self.features = task.stored([study.model, study.pooling], network.features).numpy()
            network.backbone = torch.nn.Identity()
        else:
            self._cut_transformer()
        vars(network).pop("layout", None)  # It is worked out again, without the frozen layers.
        self.initial = GlobalWeights.of(network.read_weights())

    def _cut_transformer(self) -> None:
        network, study = self.network, self.task.study
        vit = network.backbone
        frozen = sum(not any(p.requires_grad for p in block.parameters()) for block in vit.blocks)

        def trunk(frames: torch.Tensor, view: int) -> torch.Tensor:
            frames = augment(frames, study.modality.traits.augmentation) if view else frames
            tokens = vit.patch_embed((frames - network.pixel_mean) / network.pixel_std)
            return vit.blocks[:frozen](vit._pos_embed(tokens)).bfloat16()

        self.views = []
        for view in range(1 + VARIED_VIEWS):
            torch.manual_seed(view)
            what = [study.model, frozen, view]
            self.views.append(self.task.stored(what, lambda x, _, view=view: trunk(x, view)))
        network.backbone = torch.nn.Sequential(*vit.blocks[frozen:], vit.norm)

    def top(self, tokens: Sequence[torch.Tensor]) -> torch.Tensor:
        with training_precision(CPU):
            return self.network.backbone(torch.stack(list(tokens)).float())[:, 0].float()

    @contextmanager
    def learner(self, study: Study, rows: Rows) -> Iterator["CachedLearner"]:
        with tempfile.TemporaryDirectory() as folder:
            yield CachedLearner(self, study, rows, Path(folder))


class CachedLearner(Learner):
    def __init__(self, cached: Cached, study: Study, rows: Rows, folder: Path) -> None:
        task = cached.task
        cases = {
            # Two sites may use one id for different patients.
            split: cases_of(
                [
                    replace(task.examples[n], patient=f"{task.sites[n]}/{task.examples[n].patient}")
                    for n in rows[split]
                ],
                study,
            )
            for split in Split
        }
        samples = {
            split: [Sample(task.examples[n].patient, None) for n in rows[split]] for split in Split
        }
        super().__init__(study, cached.network, SplitData(cases, samples), folder, silent)
        self._cached, self._rows = cached, rows

    def use(self, model: GlobalWeights) -> None:
        super().use(model)
        self._loaded = None  # The learners share one network.

    def training_logits(self, rows: np.ndarray, random: np.random.Generator) -> torch.Tensor:
        cached, places = self._cached, self._rows[Split.TRAIN][rows]
        views = random.integers(len(cached.views), size=len(rows))
        top = cached.top([cached.views[v][n] for v, n in zip(views, places, strict=True)])
        return self.network.head(self.network.dropout(top))

    def validation_logits(self) -> np.ndarray:
        return self.outputs(Split.VALIDATION).logits

    @torch.no_grad()
    def extract(self, split: Split) -> np.ndarray:
        cached, rows = self._cached, self._rows[split]
        if self.study.is_frozen:
            return cached.features[rows]
        self.network.eval()
        features = np.zeros((len(rows), self.network.feature_width), np.float32)
        for start in range(0, len(rows), 16):
            top = cached.top([cached.views[0][row] for row in rows[start : start + 16]])
            features[start : start + 16, : top.shape[1]] = top.numpy()
        return features


@dataclass(frozen=True)
class Federated:
    state: StudyState
    shared: dict[str, np.ndarray]
    """Each site's test logits."""
    personalised: dict[str, np.ndarray]


def federate(cached: Cached, study: Study, split_of: SplitOf) -> Federated:
    task = cached.task
    with tempfile.TemporaryDirectory() as folder:
        learners = {
            name: CachedLearner(cached, study, task.rows(split_of, name), Path(folder) / name)
            for name in task.names()
        }
        state = fit(list(learners.values()), study, cached.initial)
        shared, personalised = {}, {}
        for name, learner in learners.items():
            shared[name] = learner.outputs(Split.TEST).logits
            personalised[name] = learner.own_logits(Split.TEST, 1.0)
    return Federated(state, shared, personalised)


def by_itself(cached: Cached, study: Study, rows: Rows) -> np.ndarray:
    """Test logits after training on `rows` in one place: one site's, or everybody's."""
    with cached.learner(study, rows) as learner:
        return alone_logits(learner, cached.initial)
