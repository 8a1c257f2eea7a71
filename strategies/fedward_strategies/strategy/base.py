"""Weighted FedAvg (McMahan et al., 2017), which every other strategy departs from."""

from fedward_core.records import Record
from fedward_core.study.config import Study
from fedward_core.training.site import Objective, SiteTrainer, Update
from fedward_core.training.weights import Layout, Weights

Memory = tuple[Weights, ...]


class Strategy(Record):
    """A subclass's further fields are its `strategy_options`."""

    study: Study
    layout: Layout

    def train(self, site: SiteTrainer, objective: Objective, round_number: int) -> Update:
        """At a site: one round's work on the request's model."""
        return site.train(objective, round_number)

    def own_weights(self, site: SiteTrainer) -> Weights | None:
        """At a site: its own version of the request's model, if it keeps one."""
        return None

    def step(self, mean: Weights, memory: Memory, round_number: int) -> tuple[Weights, Memory]:
        """At the coordinator: the change to make, and what to remember for the next round.

        `mean` is the sites' mean change in the trained weights. Batch statistics never come here,
        since momentum could take a variance below zero. `memory` starts empty. An audit replays
        this, so use only what IEEE 754 fixes to the bit: + - * / and square roots.
        """
        return mean, memory

    @property
    def applies_the_mean(self) -> bool:
        """If so, the sum applies as it stands, to the bit."""
        return type(self).step is Strategy.step
