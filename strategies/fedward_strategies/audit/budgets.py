"""How much differential privacy each site has spent, by the studies in one record."""

import math
from collections import defaultdict
from dataclasses import dataclass

from fedward_core.protocol.messages import Upload
from fedward_core.study.config import Study
from fedward_strategies.audit.record import PartyRecord


@dataclass(frozen=True)
class Spent:
    """One site's privacy budget, summed over the studies in a record."""

    epsilon: float
    delta: float
    private_studies: int
    other_studies: int
    """Without an epsilon, so no bound holds for the patients in them."""


def budgets(record: PartyRecord) -> dict[str, Spent]:
    """By site, where it has any private study. A study counts whole from its first upload."""
    trained: dict[str, list[Study]] = defaultdict(list)
    for study in record.studies.values():
        # Under protocol 1, epsilon covered the training alone.
        rounds = (s for s in study.steps if study.charter.has_tags or s.stage == "train")
        for site in {site for step in rounds for site in study.signers(Upload, step)}:
            # A site's record holds its peers' uploads, but not their other studies.
            if record.is_coordinators or study.charter.sites[site] == record.keeper:
                trained[site].append(study.charter.study)
    return {
        site: Spent(
            epsilon=math.fsum(each.epsilon or 0 for each in private),
            delta=math.fsum(each.delta for each in private),
            private_studies=len(private),
            other_studies=len(studies) - len(private),
        )
        for site, studies in sorted(trained.items())
        if (private := [each for each in studies if each.epsilon])
    }
