"""A site's budget of differential privacy, across studies. Their epsilons add up."""

import math

from fedward_client.consent.overlap import Disclosure
from fedward_client.home import SiteHome
from fedward_core.errors import InputError
from fedward_core.study.charter import Charter


def spent_elsewhere(home: SiteHome, charter: Charter) -> float:
    """By the site's other approved studies, whether or not they have begun."""
    earlier, this = Disclosure.all_in(home), charter.digest()
    return math.fsum(each.epsilon or 0 for each in earlier if each.charter != this)


def require_within_budget(home: SiteHome, charter: Charter, budget: float | None) -> None:
    if budget is None:
        return
    if charter.study.epsilon is None or charter.study.repeatable:
        raise InputError(
            "The study is not differentially private, and this site's policy sets 'max_epsilon'.",
            "Ask the coordinator for a study with 'epsilon', and without 'repeatable'.",
        )
    spent = spent_elsewhere(home, charter)
    if round(spent + charter.study.epsilon, 9) > budget:
        raise InputError(
            f"The study's epsilon of {charter.study.epsilon:g} exceeds this site's budget: other "
            f"studies have taken {spent:g} of {budget:g}.",
            "Ask the coordinator for a smaller 'epsilon', or raise 'max_epsilon' in the policy.",
        )
