"""An audit's result as one HTML page for people, and as one JSON object for programs."""

from collections import defaultdict
from dataclasses import asdict

from fedward_core.report import render
from fedward_strategies.audit.budgets import budgets
from fedward_strategies.audit.overview import Departure, departures, overviews
from fedward_strategies.audit.results import Status
from fedward_strategies.audit.verify import Audit


def html(audit: Audit) -> str:
    record = audit.record
    left = departures(record)
    return render(
        __package__,
        "report.html",
        audit=audit,
        keeper=record.name(record.keeper),
        not_made=audit.checks(Status.NOT_MADE),
        studies=overviews(record),
        budgets=budgets(record),
        departures=left,
        by_kind={site: _by_kind(sent) for site, sent in left.items()},
    )


def as_json(audit: Audit) -> dict[str, object]:
    record = audit.record
    return {
        "ok": audit.ok,
        "complete": not audit.checks(Status.NOT_MADE),
        "party": record.name(record.keeper),
        "checks": [asdict(verdict) for verdict in audit.verdicts],
        "findings": [
            {
                "check": finding.check,
                "study": finding.study,
                "stage": finding.step.stage if finding.step else None,
                "round": finding.step.round if finding.step else None,
                "party": finding.party,
                "detail": finding.detail,
            }
            for finding in audit.findings
        ],
        "studies": list(map(asdict, overviews(record))),
        "privacy": {site: asdict(spent) for site, spent in budgets(record).items()},
        "sent": {site: list(map(asdict, sent)) for site, sent in departures(record).items()},
    }


def _by_kind(sent: list[Departure]) -> dict[str, list[Departure]]:
    groups = defaultdict(list)
    for departure in sent:
        groups[departure.kind].append(departure)
    return groups
