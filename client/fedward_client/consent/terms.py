"""A charter in plain words: what the study does, who is in it, and what will leave the site."""

from collections.abc import Callable, Mapping
from typing import Any

from fedward_client.consent.overlap import EXPOSED, SINGLED_OUT, Disclosure
from fedward_client.consent.peers import pinned_keys
from fedward_client.consent.privacy_budget import spent_elsewhere
from fedward_client.consent.share import share_of
from fedward_client.consent.starting_weights import has_unknown_weights
from fedward_client.consortium.terms import consortium_terms
from fedward_client.home import SiteHome
from fedward_client.policy import Policy
from fedward_core.errors import printable
from fedward_core.protocol.identity import fingerprint
from fedward_core.study.charter import Charter, study_id
from fedward_core.study.config import STRATEGIES
from fedward_core.study.release import Manifest
from fedward_strategies.charter import plugin_names
from fedward_strategies.recipes import options_of, plan_in, stages_of
from fedward_strategies.shared_results import wording_of

Terms = dict[str, list[str]]
"""Headings, and the lines under each."""


def _either(yes: str, no: str) -> Callable[[Any], str]:
    return lambda value: yes if value else no


def _unless_empty(words: Callable[[Any], str], otherwise: str) -> Callable[[Any], str]:
    return lambda value: otherwise if value in (None, (), {}) else words(value)


def _strategy(name: str) -> str:
    return name if name in STRATEGIES else f"a PLUG-IN, whose code would run at this site: {name}"


def _definitions(meanings: Mapping[str, str]) -> str:
    return "; ".join(f"{name}: {meaning}" for name, meaning in meanings.items())


def _folds(folds: int) -> str:
    if folds > 1:
        return f"{folds} heads, each trained without one part of the patients, which it then scores"
    return "one head, by summed gradients" if folds else "averaged updates of the sites"


_SETTINGS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "name": ("Name", str),
    "modality": ("Images", str),
    "task": ("Task", str),
    "target": ("Its number", _unless_empty("the sheet's column '{}'".format, "none")),
    "measure": ("Measured as", _unless_empty("{}, from the sheet's masks".format, "nothing")),
    "classes": ("Classes", ", ".join),
    "multi_label": ("Labels", _either("any number of classes an image", "one class an image")),
    "definitions": ("They mean", _unless_empty(_definitions, "the study does not say")),
    "positive": ("Question", _unless_empty(lambda c: f"is it {' or '.join(c)}?", "none")),
    "sensitivity": (
        "Sensitivity",
        _unless_empty("{:.1%} of positives are not ruled out".format, "as the confidence"),
    ),
    "specificity": ("Specificity", "{:.1%} of negatives are not called positive".format),
    "unit": ("One answer for", "each {}".format),
    "edition": ("Edition", "{}, of the image preparation and the head".format),
    "recipe": ("Recipe", str),
    "preset": ("Its settings", {"practical": "fedward's", "paper": "the paper's"}.__getitem__),
    "model": ("Network", str),
    "backbone": (
        "Built as",
        _unless_empty(lambda spec: f"timm's {spec.architecture}, with no other code", "named"),
    ),
    "pretrained": ("Starts from", _either("pretrained weights", "random weights")),
    "trainable": ("Layers trained", str),
    "pooling": ("Head reads", lambda pools: ", ".join(pools) or "the network's top layer"),
    "folds": ("Trained as", _folds),
    "find_lesions": ("Lesion finder", _either("learnt from outlines, to guide the head", "none")),
    "check_labels": (
        "Label check",
        _either("the study stops if the sites' labels disagree", "none"),
    ),
    "penalty": ("Head penalty", str),
    "patches_kept": ("Patches kept", "{:.0%} in training".format),
    "strategy": ("Averaging", _strategy),
    "strategy_options": ("Its options", lambda options: str(options or "none")),
    "rounds": ("Rounds", "at most {}".format),
    "patience": ("Stops early", lambda n: f"after {n} rounds without gain" if n else "never"),
    "local_epochs": ("Passes a round", str),
    "batch_size": ("Batch size", str),
    "learning_rate": ("Learning rate", str),
    "optimiser": ("Optimiser", str),
    "schedule": ("Rate schedule", str),
    "augmentation": ("Augmentation", str),
    "image_size": ("Image size", "{} pixels a side".format),
    "clip_frames": ("Frames a clip", str),
    "seed": ("Seed", str),
    "split_seed": ("Split by", _unless_empty("the seed {}".format, "the same seed")),
    "test_from": (
        "Test patients",
        _unless_empty("those first examined on or after {}".format, "drawn by lot"),
    ),
    "confidence": ("Confidence", "prediction sets hold the truth for {:.1%} of patients".format),
    "guarantee": ("That holds", {"per-class": "in each class", "overall": "overall"}.__getitem__),
    "epsilon": (
        "Privacy",
        lambda epsilon: (
            f"differential, at epsilon {epsilon:g}"
            if epsilon
            else "no bound by differential privacy"
        ),
    ),
    "delta": ("Its delta", "{:g}, where there is an epsilon".format),
    "repeatable": (
        "Noise",
        _either("REPEATABLE: it follows from the seed, and hides nothing", "fresh at each site"),
    ),
    "personalise": (
        "Personalisation",
        _either("this site adapts the final model to itself; that stays here", "none"),
    ),
    "compare_alone": (
        "Training alone",
        _either("this site trains once more by itself, to compare; that stays here", "no"),
    ),
    "noise_sweep": ("Noise sweep", _either("in this site's report, which stays here", "no")),
    "tsne": ("t-SNE plot", _either("in this site's report, which stays here", "no")),
}

_OF_CLASSES_ONLY = ("multi_label", "confidence", "guarantee")
_OF_NUMBERS_ONLY = ("target", "measure")

_WITHOUT_TRAINING = (
    "name",
    "modality",
    "task",
    "target",
    "measure",
    "classes",
    "multi_label",
    "definitions",
    "positive",
    "sensitivity",
    "specificity",
    "unit",
    "model",
    "confidence",
    "guarantee",
    "epsilon",
    "repeatable",
)
"""The settings that matter to a recalibration. The others are its base's."""


def terms_of(home: SiteHome, charter: Charter) -> Terms:
    site, policy, base = home.member().name, home.policy(), home.base(charter)
    if site not in charter.sites:
        terms = _omission(home, charter)
    else:
        terms = {"This is a recalibration": _recalibration(base, site)} if base else {}
        terms |= consortium_terms(home, charter)
        terms |= {
            "What the study does": _settings(charter),
            "Whose weights and code it runs": _origins(home, charter),
            "Who is in it": _parties(home, charter),
        }
        if charter.has_tags:
            terms |= {
                "What will leave this site": _leaving(charter, policy),
                "What the sums and the release can reveal": _revealed(charter),
                "Risks": _risks(home, charter),
            }
        else:
            terms["An older protocol"] = [_PROTOCOL_1]
    if charter.study.epsilon and site in charter.sites:
        budget = f"is {policy.max_epsilon:g}" if policy.max_epsilon else "is not set"
        terms["Privacy budget"] = [
            f"This site's {budget}. Other studies have taken {spent_elsewhere(home, charter):g}, "
            f"and this one takes {charter.epsilon_spent or 0:g}."
        ]
    return {heading: list(map(printable, lines)) for heading, lines in terms.items()}


_PROTOCOL_1 = (
    "This study is of protocol 1, and can no longer be approved or resumed. Its sums were exact. "
    "With a patient's image, their holder can read that patient's label, and a holder of the "
    "release can tell whether the patient was in the training. Ask the coordinator to run "
    "'fedward prune', which deletes the sums that give labels away."
)


def _omission(home: SiteHome, charter: Charter) -> Terms:
    earlier = [
        f"Study {each.charter[:8]}, {each.study!r}, with {', '.join(sorted(each.sites))}"
        for each in Disclosure.all_in(home)
        if each.sites.keys() & charter.sites.keys()
    ]
    return {
        "THIS SITE IS LEFT OUT, and is asked to agree": [
            f"The study {charter.study.name!r} runs at {', '.join(sorted(charter.sites))}, on "
            "patients who were summed before together with this site's.",
            EXPOSED,
            "Nothing more leaves this site, and no data is needed. If it does not agree, the "
            "others refuse the study.",
        ],
        "This site's earlier studies with those sites": earlier or ["None is on record."],
    }


def _recalibration(base: Manifest, site: str) -> list[str]:
    trained = base.charter
    return [
        f"It keeps the model of study {study_id(trained.digest())}, {trained.study.name!r}, as the "
        "coordinator signed it, and trains nothing. It makes a new release, with new thresholds "
        "and drift baselines. The earlier release goes on working.",
        "Only labelled patients who were never summed for that model take part. The rest of the "
        "folder is left out, even of the counts. Three in four calibrate, and the others test.",
        "This site keeps its personalisation."
        if site in trained.sites
        else "This site was not in that study, and will use the shared model as it is.",
    ]


def _settings(charter: Charter) -> list[str]:
    """A setting that has no wording yet is still shown."""
    settings, options = dict(charter.study), options_of(charter.study)
    for key in ("recipe_options", "start_from", "sweep", "census", "cutoff"):
        del settings[key]
    is_brief = charter.keeps_model or charter.study.census
    lines, words_of_task = [], wording_of(charter.study)
    every = (*_SETTINGS, *(key for key in settings if key not in _SETTINGS))
    for key in (*_WITHOUT_TRAINING, *["test_from"] * (not charter.base)) if is_brief else every:
        if key in (_OF_CLASSES_ONLY if words_of_task else _OF_NUMBERS_ONLY):
            continue
        label, words = _SETTINGS.get(key, (key, str))
        said = "as in each setting of the sweep" if key in charter.study.sweep else None
        lines.append(f"{label:16} {said or words(settings[key])}")
    if words_of_task:
        lines.append(f"{'Gives':16} {words_of_task.output}")
    for name, field in () if is_brief else type(options).model_fields.items():
        value = getattr(options, name)
        shown = "empty" if value is None else str(value).lower() if type(value) is bool else value
        lines.append(f"{name:16} {shown} ({field.description})")
    return lines


def _origins(home: SiteHome, charter: Charter) -> list[str]:
    if not charter.has_tags or has_unknown_weights(home, charter):
        weights = (
            "UNKNOWN WEIGHTS: this site cannot check what the coordinator sends. Crafted weights "
            "can draw patients' data out of a sum."
        )
    elif charter.study.census:
        weights = "No weights: a census runs no model."
    elif charter.base or charter.starts_from:
        weights = "The weights of that release. Each site that trained it checks them."
    elif charter.study.pretrained:
        weights = "A published backbone, which this site checks by its hash before the first sum."
    else:
        weights = "Random weights, which this site rebuilds from the seed before the first sum."
    names = plugin_names(charter.study)
    code = [
        f"The PLUG-IN {'network' if kind == 'networks' else 'strategy'} {names[kind]} runs at this "
        f"site, only if the code installed here has the hash {digest}."
        for kind, digest in charter.plugins.items()
    ]
    return [weights, *(code or ["No code but fedward's own, as installed at this site."])]


def _parties(home: SiteHome, charter: Charter) -> list[str]:
    own, pinned = home.member().name, pinned_keys(home)

    def standing(name: str, key: str) -> str:
        if name == own:
            return "this site"
        if name not in pinned:
            return "NEW: compare this fingerprint with its owner, by telephone"
        if pinned[name] != key:
            return f"KEY CHANGED from {fingerprint(pinned[name])}: telephone its owner"
        return "as approved before"

    return [
        f"{fingerprint(charter.coordinator)}  the coordinator",
        *(
            f"{fingerprint(key)}  {name} ({standing(name, key)})"
            for name, key in sorted(charter.sites.items())
        ),
    ]


def _leaving(charter: Charter, policy: Policy) -> list[str]:
    lines = [
        f"With noise, masked, and readable only in a sum over {charter.min_cohort} or more sites:"
    ]
    for stage in stages_of(charter):
        times = "once" if stage.rounds == 1 else f"up to {stage.rounds} times"
        lines.append(f"  {stage.discloses} (at most {stage.ring.length:,} numbers, {times})")
    lines += [
        "Unmasked: public keys, hashes and fixed codes; whether this site is idle, at work or "
        "paused, and in which quarter of a task; which studies it has not approved; which sites "
        "must agree because this study adds them to an earlier one, or leaves them out.",
        "Encrypted, and readable by this site alone: a note of its ledger's end, its withdrawals "
        "and its budget, by which it notices a restored backup.",
        "Each refusal tells the coordinator one fact: that this site's labels disagree with the "
        "others', that a sum is far larger than its own update, that a value is out of range, or "
        "that it waits after the count for having most of the patients.",
    ]
    if policy.share_drift_verdict:
        lines.append("Unmasked, as this site's policy allows: its one-word drift verdict.")
    return [*lines, "Never: an image, a label, a patient's id, a file's name or a site's results."]


_GUESS_AT_A_HEAD = (
    "In tests, a reader of all the sums who held every candidate's image and label told who had "
    "trained with an AUC of about 0.7, and 0.8 with many findings. Chance is 0.5, and certainty 1."
)
_GUESS_AT_A_NETWORK = (
    "This study averages the sites' updates, under noise that follows their size, and a network "
    "may remember single images."
)
_DRAWN_LABELS = (
    "Someone who also knows every other patient can be sure who took part, but not of a label: in "
    "the sums, a secret tenth of the patients have labels drawn from what their images suggest."
)
_NO_DRAWN_LABELS = "Someone who also knows every other patient's images and labels can be sure."


def _revealed(charter: Charter) -> list[str]:
    study = charter.study
    if study.census:
        bound = f"within epsilon {study.epsilon:g}" if study.epsilon else "of about one patient"
        noise = "that anyone can take off" if study.repeatable else bound
        return [f"The coordinator and every site get the counts, with noise {noise}."]
    if study.repeatable:
        noise = (
            "The noise follows from the seed, so anyone can take it off. With a patient's image, "
            "a holder of the sums or the release may tell that the patient took part, and their "
            "label."
        )
    elif study.epsilon:
        noise = (
            f"Epsilon {study.epsilon:g} bounds what all the sums and the release together reveal "
            "about any one patient. This site adds all of that noise itself, so the bound holds "
            "even if everyone else colludes."
        )
    else:
        guess = _GUESS_AT_A_HEAD if study.folds else _GUESS_AT_A_NETWORK
        is_randomised = plan_in(charter).privacy.randomises_labels
        noise = (
            "Someone who holds a patient's image, and the release or the sums, can guess better "
            "than by chance whether that patient was in the study, and with which label."
            + ("" if charter.only_tests else f" {guess}")
            + f" {_DRAWN_LABELS if is_randomised else _NO_DRAWN_LABELS}"
            + " Only a study with 'epsilon' bounds these guesses, and each further study on the "
            "same patients makes them better."
        )
    return [
        "The coordinator and every site get each sum. Anyone who is given the release gets the "
        "weights, the thresholds and the summed test figures.",
        noise,
        *[
            "This site's report measures how well the finished model tells its own training "
            "patients from its test patients."
        ]
        * (not charter.keeps_model),
        "What holds for many patients is not hidden. A class that only this site has is this "
        "site's in the sum.",
    ]


def _risks(home: SiteHome, charter: Charter) -> list[str]:
    risks = [
        "This site verifies every sum, and answers only what follows from them. A coordinator "
        "that colludes with one site can still steer the model, since that site may add anything, "
        "and a crafted model can draw patients' data out of a sum. Together they also learn the "
        "sum of the other sites.",
        f"SINGLED OUT: {SINGLED_OUT}"
        if home.study(charter.digest()).singled_out.exists()
        else "If the other sites have summed their patients without this one, subtracting those "
        "sums leaves this site's totals. They then wait until this site has accepted that too.",
    ]
    if share := share_of(home.study(charter.digest())):
        risks.append(f"MOST OF THE SUM: {share}")
    else:
        risks.append(
            "If the count shows that this site has over half of the patients, it is told. Over "
            f"{home.policy().max_share:.0%}, the study waits there for its policy to allow that."
        )
    if charter.quorum < len(charter.sites):
        risks.append(
            f"SMALLER QUORUM: the study goes on with {charter.quorum} of its {len(charter.sites)} "
            "sites. By varying who is in a sum, a dishonest coordinator can isolate this site's "
            "update."
        )
    if charter.min_cohort == 2:
        risks.append("TWO SITES: the other site can subtract its own part and read this one's.")
    return risks
