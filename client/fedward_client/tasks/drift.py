"""Whether margins and intervals still hold in a batch, and how much of it is referred."""

import numpy as np

from fedward_client.drift.batch import Batch
from fedward_client.drift.coverage import Coverage
from fedward_client.inference.decision_rule import DecisionRule
from fedward_client.tasks.finishing import score
from fedward_client.tasks.results import Tested
from fedward_core.progress import Progress
from fedward_core.study.release import Estimate, Manifest
from fedward_core.training.data import Outputs
from fedward_strategies.nn.network import Network
from fedward_strategies.statistics.baselines import unfamiliar_among
from fedward_strategies.statistics.decision import NEGATIVE
from fedward_strategies.statistics.metrics import patient_rate
from fedward_strategies.tasks.numbers import ScoredNumbers
from fedward_strategies.tasks.outlines import undecided
from fedward_strategies.tasks.scored import estimate_in


def promise_in(
    network: Network,
    manifest: Manifest,
    rule: DecisionRule,
    batch: Batch,
    outputs: Outputs,
    progress: Progress,
) -> tuple[Coverage | None, Estimate | None]:
    """The coverage, which is None without labels, and the share that `predict` would refer."""
    study, unfamiliar = network.study, unfamiliar_among(outputs, manifest.calibration)
    scored = score(network, batch.dataset, batch.indices, outputs, progress)
    examples = batch.examples
    if isinstance(scored, ScoredNumbers):
        referred, whose = scored.doubtful(unfamiliar), scored.patients
        if rule.decision:
            referred = scored.calls(rule.decision, referred)[1] != NEGATIVE
        else:
            referred = referred | (rule.thresholds[0] is None)
    else:
        referred = unfamiliar | undecided(outputs.logits, rule.thresholds).any(axis=1)
        whose, outlined = batch.patients, np.array([bool(e.masks) for e in examples], bool)
        examples, unfamiliar = [each for each in examples if each.masks], unfamiliar[outlined]
    own, shared = (
        Tested.under(manifest, each, examples, scored.labelled, unfamiliar)
        for each in (rule.site, None)
    )
    figures, coverage = own.figures(), None
    if overall := estimate_in(figures, "coverage"):
        by_structure = {f.of: f.estimate for f in figures if f.measure == "coverage" and f.of}
        coverage = Coverage(
            target=study.confidence,
            own=overall,
            shared=estimate_in(shared.figures(), "coverage"),
            outcomes=by_structure or {str(study.target): overall},
            decision=own.decision(),
            sensitivity_target=study.promised_sensitivity if study.positive else None,
        )
    return coverage, patient_rate(referred | bool(rule.unfit_reasons), whose)
