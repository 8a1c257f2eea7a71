"""The study report's first screen: did it finish, is the model fit and good, who needs help."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from fedward_core.report.formatting import (
    counted,
    listed,
    percent,
    rounded,
    stated_percent,
    two_places,
)
from fedward_core.report.opening import Opening, Tile, Tone
from fedward_core.study.charter import MIN_PATIENTS
from fedward_server.report.account import FEDERATION, Account
from fedward_server.studies.store import Phase
from fedward_strategies.consortium.tables import gain_cells
from fedward_strategies.shared_results import AUC_MEANING, MEASURES

SITES_NAMED = 3
"""How many sites get a line of their own on the first screen."""


def study_opening(account: Account) -> Opening:
    status, manifest = account.status, account.manifest
    if account.census:
        everyone = account.census.rows[0].patients
        found = f"about {everyone:,}" if everyone else f"under {MIN_PATIENTS}"
        return Opening("good", f"The census found {found} labelled patients.", [])
    if manifest is None:
        has_failed = status.phase == Phase.FAILED
        headline = "The study failed" if has_failed else f"The study is {status.phase}"
        reasons = [*filter(None, [status.cause, status.remedy]), *_attention(account)]
        return Opening("bad" if has_failed else "warn", f"{headline}. There is no model.", reasons)
    tone, verdict, reasons = _fitness(account)
    finished = "Finished"
    if status.phase == Phase.PARTIAL:
        finished, tone = "Finished as a partial run", "bad" if tone == "bad" else "warn"
        if status.abandoned:
            reasons.append(f"Rounds abandoned, which count as disclosed: {len(status.abandoned)}.")
    unfit, others = _sites_needing_attention(account)
    if needy := [*unfit, *others]:
        tone = "bad" if unfit or tone == "bad" else "warn"
        verdict += f" Needing attention: {listed(needy, most=4)}."
    words, figures = account.wording, account.figures.get(FEDERATION, ())
    results = [
        *(words.findings(figures) if words else ()),
        *_accuracy(account),
        *_use(account),
        *_gain(account),
        *_change(account),
    ]
    return Opening(
        tone,
        f"{finished}. {verdict}",
        [*reasons, *_attention(account)],
        [sentence for sentence, _ in results],
        [tile for _, tiles in results for tile in tiles],
    )


def _fitness(account: Account) -> tuple[Tone, str, list[str]]:
    assert account.manifest is not None
    if reasons := account.manifest.unfit_reasons:
        return "bad", "The model is not fit to use.", [*reasons]
    unproven = "The model is not shown to be fit."
    if account.study.is_trial:
        return "warn", unproven, ["This was a trial of one round, to test the set-up."]
    measure = account.wording.main if account.wording else "auc"
    aucs = [account.estimate(FEDERATION, measure, of) for of in account.headline_subjects(measure)]
    if not any(aucs):
        reason = f"A summed test needs {MIN_PATIENTS} patients of each kind, and had too few."
        return "warn", unproven, [reason]
    fit = "The model is fit: it passed the federation's test."
    if measure == "auc" and all(each.low <= 0.5 for each in aucs if each):
        # Since protocol 2 a release is judged, and on its calibration patients too.
        reason = "On the test patients alone, it is not clearly better than guessing."
        return "warn", fit if account.is_noisy else unproven, [reason]
    return "good", fit, []


def _sites_needing_attention(account: Account) -> tuple[list[str], list[str]]:
    """Those whose own report is red, and those that showed nothing or had other troubles."""
    sites = sorted(account.charter.sites)
    unfit = [s for s in sites if s in account.shared and account.shared[s].tone == "bad"]
    unproven = {site for site, each in account.shared.items() if each.is_unproven}
    return unfit, [s for s in sites if s not in unfit and (s in unproven or account.troubles(s))]


def _attention(account: Account) -> Iterator[str]:
    unfit, others = _sites_needing_attention(account)
    needy = [*unfit, *others]
    for site in needy[:SITES_NAMED]:
        own = []
        if (shared := account.shared.get(site)) and (site in unfit or shared.is_unproven):
            verdict = "Not fit to use there." if site in unfit else "Not shown to be fit there."
            own = [verdict, *shared.reasons[:1]]
        yield " ".join([f"{site}:", *own, *account.troubles(site)])
    if needy[SITES_NAMED:]:
        yield f'"Each hospital" below has the reasons for {listed(needy[SITES_NAMED:])}.'
    alike = defaultdict(list)
    for site, each in sorted(account.shared.items()):
        if each.tone == "warn" and not each.is_unproven:
            alike[" ".join([each.headline, *each.reasons[:1]])].append(site)
    groups = list(alike.items())
    for words, sites in groups[:SITES_NAMED]:
        yield f"{listed(sites)}: {words}"
    if rest := [site for _, sites in groups[SITES_NAMED:] for site in sites]:
        yield f"The reports of {listed(rest)} advise care too."


_Result = tuple[str, list[Tile]]
_number, _share = MEASURES["auc"].text, MEASURES["coverage"].text


def _accuracy(account: Account) -> Iterator[_Result]:
    subjects = account.headline_subjects("auc")
    aucs = {of: auc for of in subjects if (auc := account.estimate(FEDERATION, "auc", of))}
    if not (aucs and account.manifest and account.manifest.evaluation):
        return
    ordered = sorted(aucs, key=lambda of: aucs[of].value)
    said = [
        f"{_number(aucs[of])} for {of or listed(account.study.positive, 'or')}" for of in ordered
    ]
    figures = listed(said) if len(said) <= 3 else f"from {said[0]} to {said[-1]}"
    patients = counted(account.manifest.evaluation.patients, "test patient")
    tile = Tile(
        rounded(two_places(fmean(each.value for each in aucs.values()))),
        "AUC" if len(aucs) == 1 else f"mean AUC over {len(aucs)} classes",
    )
    yield (
        f"On {'about ' * account.is_noisy}{patients} of {len(account.charter.sites)} hospitals, "
        f"the AUC is {figures}. {AUC_MEANING} Brackets are 95% intervals.",
        [tile],
    )


def _use(account: Account) -> Iterator[_Result]:
    study = account.study
    found, cleared, undecided, coverage, referral = (
        account.estimate(FEDERATION, measure)
        for measure in ("sensitivity", "cleared", "undecided", "coverage", "referral")
    )
    if found and cleared and undecided:
        cases = f"{listed(study.positive, 'or', most=3)} cases"
        yield (
            f"The model kept {_share(found)} of {cases} for work-up, against a promise of "
            f"{stated_percent(study.promised_sensitivity)}. It ruled out {_share(cleared)} of "
            f"the other patients, and left {percent(undecided.value)} of all undecided.",
            [
                Tile(rounded(percent(found.value)), f"of {cases} kept for work-up"),
                Tile(percent(cleared.value), "of the others ruled out"),
            ],
        )
    elif coverage and referral and not (study.positive or account.wording):
        yield (
            f"The model rules classes out, and kept the true one {_share(coverage)} of the time, "
            f"against a target of {stated_percent(study.confidence)}. In {_share(referral)} it "
            "had no single answer, and referred to a clinician.",
            [
                Tile(rounded(percent(coverage.value)), "kept the true answer"),
                Tile(percent(referral.value), "referred to a clinician"),
            ],
        )


def _change(account: Account) -> Iterator[_Result]:
    comparison = account.manifest.comparison if account.manifest else ()
    shown = [each for each in comparison if each.gain and not (each.of and account.study.positive)]
    if shown:
        said = (
            "{} for {}: {}".format(cells[0], each.of or "the question", cells[1])
            for each in shown
            for cells in [gain_cells(each.gain)]
        )
        yield f"Against the starting release, the AUC changed by {listed(said, most=3)}.", []


def _gain(account: Account) -> Iterator[_Result]:
    subjects = account.headline_subjects("gain")
    by_site = {
        site: gains
        for site in sorted(account.shared)
        if (gains := [g for of in subjects if (g := account.estimate(site, "gain", of))])
    }
    if not by_site:
        is_shown = account.wording and account.subjects(f"{account.wording.main}_gain")
        if account.study.compare_alone and not (account.charter.base or is_shown):
            yield "What each hospital gained by joining is in its own report.", []
        return
    mean = f"{fmean(fmean(g.value for g in gains) for gains in by_site.values()):+z.2f}"
    better = [site for site, gains in by_site.items() if any(g.low > 0 for g in gains)]
    worse = [site for site, gains in by_site.items() if any(g.high < 0 for g in gains)]
    sides = (("gain", better), ("loss", worse))
    clear = listed(f"a clear {word} at {listed(sites)}" for word, sites in sides if sites)
    clear = f"There is {clear}." if clear else "At each, the difference is within chance."
    yield (
        f"Against training alone, joining changed the AUC by {mean}, as a mean over "
        f"{counted(len(by_site), 'hospital')} with enough patients to tell. {clear}",
        [Tile(mean, "AUC gained by joining")],
    )
