"""`manet` at a site, which may have few labels or none."""

from collections.abc import Sequence

from fedward_core.protocol.messages import Request
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample
from fedward_strategies.recipes.base import site
from fedward_strategies.recipes.manet.model import Network
from fedward_strategies.recipes.manet.options import Options
from fedward_strategies.recipes.manet.plan import PICTURES, MixedInputs
from fedward_strategies.recipes.manet.semi_supervised import Round
from fedward_strategies.secure_sum.fixed_point import Vector
from fedward_strategies.stages.train import train_vector


class SiteRecipe(site.SiteRecipe[Network]):
    """Works out a site's vector for each stage of `manet`."""

    def group(self, name: str) -> Sequence[Sample]:
        if name != PICTURES:
            return super().group(name)
        return [*self.site.samples(Split.TRAIN), *self.site.unlabelled()]

    def training_vector(self, request: Request) -> Vector | None:
        inputs = MixedInputs.model_validate(request.inputs)
        have = len(self.site.samples(Split.TRAIN)), len(self.site.unlabelled())
        if not (share := inputs.share(*have, Options.of(self.study))):
            return None
        this_round = Round(self.site, self.study, request.step.round)
        # Zeros would count towards the cohort, and yet hide nobody's update.
        if not (have[0] or this_round.guesses.teach):
            return None
        job = this_round.job()
        plain = request.model_copy(
            update={"inputs": inputs.model_dump(exclude={"labelled_examples"})}
        )
        examples = share * inputs.training_examples
        return train_vector(self.site, plain, self.study, self.layout, self.loss(), job, examples)
