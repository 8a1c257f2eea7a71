"""chdnet at a site: which frames it learns from, and the vector for each of its stages."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from fedward_core.arrays import Flags, Integers, Pixels
from fedward_core.protocol.messages import Code, Refusal, Request
from fedward_core.study.charter import MIN_SITE_PATIENTS
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample
from fedward_core.training.site import TrainingJob
from fedward_strategies.driver import StudyState
from fedward_strategies.nn.augment import FRAMES_PER_STEP, as_batch, augment, augmentation_of
from fedward_strategies.recipes.base import site as standard
from fedward_strategies.recipes.chdnet import prototypes
from fedward_strategies.recipes.chdnet.boxes import augmented, boxed_frames
from fedward_strategies.recipes.chdnet.cell_patches import cell_patches
from fedward_strategies.recipes.chdnet.descents import CellStage
from fedward_strategies.recipes.chdnet.fine_tuned import FineTunedNetwork
from fedward_strategies.recipes.chdnet.options import Options
from fedward_strategies.recipes.chdnet.plan import BOXED, DETECT
from fedward_strategies.recipes.chdnet.uncertainty import learned_variance_loss
from fedward_strategies.stages.locate import Patches
from fedward_strategies.statistics.noise import Contribution
from fedward_strategies.statistics.task import task_of

FRAMES_AFTER_SEARCH = 4
DETECTOR_BATCH = 8


class SiteRecipe(standard.SiteRecipe[FineTunedNetwork]):
    """Works out a site's vector for each stage of `chdnet`."""

    _cell_patches: list[Patches] | None = None

    def contribution(self, request: Request, state: StudyState) -> Contribution | None:
        if isinstance(stage := self.stages.get(request.step.stage), CellStage):
            return self._cell_gradient(stage, state)
        self._cell_patches = None
        if request.step.stage == prototypes.PrototypeStage.name:
            return self._prototype(request)
        if request.step.stage == DETECT:
            return self._detector_update(request)
        return super().contribution(request, state)

    def group(self, name: str) -> Sequence[Sample]:
        samples, defects = self.site.samples(Split.TRAIN), prototypes.groups_of(self.study)
        if name == BOXED:
            return _if_enough([each for each in samples if boxed_frames(each, self.study)])
        if name in defects:
            # Only that there are enough. A full count, taken from the class's, would leave an
            # estimate of the count at the sites that have too few.
            one_each = {each.patient: each for each in self._with_defect(defects[name])}
            return list(one_each.values())[:MIN_SITE_PATIENTS]
        return super().group(name)

    def _cell_gradient(self, stage: CellStage, state: StudyState) -> Contribution | None:
        samples, truth = self.site.samples(Split.TRAIN), self.site.cases(Split.TRAIN).truth
        if not samples:
            return None
        if self._cell_patches is None:
            truths = {id(sample): row for sample, row in zip(samples, truth, strict=True)}
            drawn, patches = stage.drawn(state, samples), []
            for done, own in enumerate(drawn):
                self.site.progress("Reading patches", done, len(drawn))
                patches.append(cell_patches(self.site, [(each, truths[id(each)]) for each in own]))
            self._cell_patches = patches
        return stage.contribution_for(state, self._cell_patches)

    def _with_defect(self, defect: int) -> list[Sample]:
        has_it = self.site.cases(Split.TRAIN).truth[:, defect]
        return _if_enough(list(compress(self.site.samples(Split.TRAIN), has_it)))

    def training_contribution(
        self, request: Request, job: TrainingJob | None = None, patients: float | None = None
    ) -> Contribution | None:
        site, study, network = self.site, self.study, self.network()
        samples, truth = site.samples(Split.TRAIN), site.cases(Split.TRAIN).truth
        targets = torch.from_numpy(truth).float().to(network.device)
        priors = targets.new_tensor(task_of(study).log_priors(site.cases(Split.TRAIN)))
        keys = [_key_rows(*each, network.defects) for each in zip(samples, truth, strict=True)]
        # Normal clips are then searched too, or being searched would itself look abnormal.
        searches = any(not rows for each in keys for rows in each)

        def loss(rows: Integers, random: np.random.Generator) -> Tensor:
            drawn = [self._drawn(network, samples[n], keys[n], searches, random) for n in rows]
            frames, counts = as_batch(drawn, network.device)
            frames = augment(frames, augmentation_of(study))
            with site.precision():
                logits, log_sigma = network.logits_and_log_sigma(frames, counts)
            adjusted = logits + priors
            return learned_variance_loss(adjusted, log_sigma, targets[rows], network.tensor_task)

        job = TrainingJob(
            len(samples),
            loss,
            study.optimiser_in(request.step.round),
            site.cases(Split.TRAIN).patients,
        )
        return super().training_contribution(request, job)

    def _drawn(
        self,
        network: FineTunedNetwork,
        sample: Sample,
        keys: Sequence[Sequence[int]],
        searches: bool,
        random: np.random.Generator,
    ) -> Pixels:
        """The few frames that stand for an example in a step: a key frame a defect, and more."""
        frames = sample.frames()
        if len(frames) == 1 and not sample.marks:
            return frames
        annotated = [
            rows for rows in keys or [[annotation.frame for annotation in sample.marks]] if rows
        ]
        rows = sorted({int(random.choice(each)) for each in annotated})
        key_frames = sample.key_frames()[rows] if sample.key_frames else frames[:0]
        if len(frames) == 1 and np.array_equal(frames, key_frames):
            return frames
        more = max(1, (FRAMES_AFTER_SEARCH if searches else FRAMES_PER_STEP) - len(rows))
        luck = random.gumbel(size=(len(frames), 1))
        if searches and len(frames) > more and not (keys and all(keys)):
            with self.site.precision(), torch.no_grad():
                odds = network.abnormality(network.frame_features(frames))
            # Gumbel noise makes the highest a draw in proportion to each frame's weight in pooling.
            luck = luck + odds.log_softmax(0).logsumexp(1, keepdim=True).cpu().numpy()
        return np.concatenate([key_frames, frames[np.argsort(-luck[:, 0])[:more]]])

    @torch.no_grad()
    def _prototype(self, request: Request) -> Contribution | None:
        defect = prototypes.PrototypeInputs.model_validate(request.inputs).defect
        if defect not in Options.of(self.study).defects(self.study):
            raise Refusal(Code.OUTSIDE_PLAN, "A prototype is asked for what is no defect.")
        if not (samples := self._with_defect(defect)):
            return None
        network, features = self.network(), []
        for done, sample in enumerate(samples):
            self.site.progress("Averaging key frames", done, len(samples))
            if sample.key_frames and (rows := _showing(sample, defect)):
                features.append(network.frame_features(sample.key_frames()[rows]).mean(0))
            else:
                top = network.frame_features(sample.frames())
                decision = network.task.question_of(defect, len(self.study.classes))
                features.append(network.pool(top, [len(top)])[0, decision])
        patients = np.unique([each.patient for each in samples], return_inverse=True)[1]
        return prototypes.prototype_contribution(
            torch.stack(features).cpu().double().numpy(), patients, self.privacy
        )

    def _detector_update(self, request: Request) -> Contribution | None:
        site, study, network = self.site, self.study, self.network()
        samples, options, detector = self.group(BOXED), Options.of(study), network.detector
        assert detector is not None, "the plan has this stage"
        boxed = [frame for sample in samples for frame in boxed_frames(sample, study)]

        def loss(rows: Integers, random: np.random.Generator) -> Tensor:
            frames, _ = as_batch([boxed[row].pixels() for row in rows], network.device)
            drawn = [frames.new_tensor(boxed[row].boxes) for row in rows]
            kinds = [torch.tensor(boxed[row].kinds, device=network.device) for row in rows]
            return detector.loss(
                *augmented(frames, drawn, augmentation_of(study)), kinds, site.precision
            )

        schedule = study.model_copy(update={"learning_rate": options.detector_rate})
        config = schedule.optimiser_in(request.step.round, options.detector_rounds)
        config = replace(
            config, batch_size=min(study.batch_size, DETECTOR_BATCH), optimiser="adamw"
        )
        patients = np.unique([each.sample.patient for each in boxed], return_inverse=True)[1]
        return self.part_contribution(request, TrainingJob(len(boxed), loss, config, patients))


def _if_enough(samples: list[Sample]) -> list[Sample]:
    return samples if len({each.patient for each in samples}) >= MIN_SITE_PATIENTS else []


def _showing(sample: Sample, defect: int) -> list[int]:
    return sorted({annotation.frame for annotation in sample.marks if defect in annotation.labels})


def _key_rows(sample: Sample, truth: Flags, defects: Sequence[int]) -> list[list[int]]:
    """For each defect that the example has, the key frames that show it."""
    return [_showing(sample, defect) for defect in defects if truth[defect]]
