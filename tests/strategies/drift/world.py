"""Made-up patients, whose embeddings and predictions are known to have changed or not."""

import numpy as np

from fedward_core.study.release import Scaling
from fedward_core.training.data import Labels, Outputs
from fedward_strategies.drift.sample import Sample, one_image_a_patient
from fedward_strategies.drift.whitening import Whitening
from tests.support.tasks import task_for

WIDTH = 24
USUAL_MIX = (0.5, 0.3, 0.2)
SIGNAL = 2.5 * np.eye(3, WIDTH)
# Correlated and unequal, as real features are.
MIXING = np.random.default_rng(0).normal(size=(WIDTH, WIDTH)) * np.geomspace(1, 0.2, WIDTH)[:, None]


class World:
    def __init__(self, seed, multi_label=False):
        self.random = np.random.default_rng(seed)
        self.multi_label = multi_label
        outputs, cases = self.patients(400)
        mean, variance = outputs.embeddings.mean(axis=0), outputs.embeddings.var(axis=0)
        self.scaling = Scaling(mean=mean.tolist(), variance=variance.tolist())
        self.whitening = Whitening.fit(outputs.embeddings, cases.patients, self.scaling)

    def patients(self, count, images=1, mix=USUAL_MIX, offset=0.0, spread=1.0):
        """A patient's images are much alike. `offset` moves features that no class depends on."""
        if self.multi_label:
            truth = self.random.random((count, 3)) < mix
        else:
            truth = np.eye(3, dtype=bool)[self.random.choice(3, count, p=mix)]
        patients = np.repeat(np.arange(count), images)
        noise = 0.9 * self.random.normal(size=(count, WIDTH))[patients]
        noise += 0.44 * self.random.normal(size=noise.shape)
        latent = truth[patients] @ SIGNAL + spread * noise
        latent[:, 3:] += offset
        logits = latent @ SIGNAL.T - 2.5**2 / 2
        uncertainty = 0.01 * task_for(self.multi_label).probabilities(logits).min(axis=1)
        outputs = Outputs(logits, (latent @ MIXING).astype(np.float32), uncertainty)
        return outputs, Labels(patients, truth[patients])

    def labelled_sample(self, count, gain=0, **how):
        outputs, cases = self.patients(count, **how)
        rows = one_image_a_patient(cases.patients, self.random)
        chances = task_for(self.multi_label).probabilities(outputs.logits[rows])
        truth = cases.truth[rows]
        # The last class darkens an image, and the model is blind to gain.
        brightness = self.random.normal(100 + gain - 10 * truth[:, 2:], 10)
        return Sample(self.whitening(outputs.embeddings[rows]), chances, brightness), truth

    def sample(self, count, **how):
        return self.labelled_sample(count, **how)[0]
