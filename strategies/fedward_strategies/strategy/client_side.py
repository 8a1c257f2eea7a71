"""Strategies that change how a site trains. The coordinator only averages."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from fedward_core.arrays import Flags
from fedward_core.training.site import Objective, SiteTrainer, Update
from fedward_core.training.weights import Role, Weights
from fedward_strategies.strategy.base import Strategy


class FedProx(Strategy):
    """The loss gains mu / 2 times the squared distance from the round's model (Li et al., 2020)."""

    mu: float = Field(1.0, ge=0, le=1e6)

    def train(self, site: SiteTrainer, objective: Objective, round_number: int) -> Update:
        return site.train(objective, round_number, pull=self.mu)


class Scaffold(Strategy):
    """Control variates (Karimireddy et al., 2020, option II), as changes in the weights.

    A site's variate is the change that its own data made last round. The federation's is the
    mean of those, which is the change in the shared model, so no second vector travels. Adding
    their difference to the weights, and not to the gradient, keeps it right under Adam.
    """

    def train(self, site: SiteTrainer, objective: Objective, round_number: int) -> Update:
        size = self.layout.size(Role.TRAINED)
        start = site.weights[:size]
        correction = np.zeros_like(start)
        # Otherwise the corrections would not cancel, and the rest would bias every later round.
        if objective.after_whole_round and (last := site.recall(round_number)):
            fall = self.study.rate_in(round_number) / self.study.rate_in(round_number - 1)
            correction = np.float32(fall) * (start - last["start"] - last["own"])
        update = site.train(objective, round_number, push=correction)
        site.remember(round_number, {"start": start, "own": update.change[:size] - correction})
        return update


class FedBN(Strategy):
    """Each site keeps its own normalisation layers (Li et al., ICLR 2021).

    The shared model holds their mean, so that it still serves a newcomer.
    """

    def train(self, site: SiteTrainer, objective: Objective, round_number: int) -> Update:
        own, start = self._own(), self._with_own_layers(site, round_number)
        update = site.train(objective, round_number, start=start)
        trained = start[: len(own)] + update.change
        site.remember(round_number, {"own": trained[own]})
        return replace(update, change=trained - site.weights[: len(own)])

    def own_weights(self, site: SiteTrainer) -> Weights | None:
        return self._with_own_layers(site, self.study.rounds + 1)

    def _with_own_layers(self, site: SiteTrainer, round_number: int) -> Weights:
        weights = site.weights.copy()
        if last := site.recall(round_number):
            weights[np.flatnonzero(self._own())] = last["own"]
        return weights

    def _own(self) -> Flags:
        summed = [tensor for tensor in self.layout.tensors if tensor.role != Role.FROZEN]
        return np.repeat([each.normalises for each in summed], [each.size for each in summed])
