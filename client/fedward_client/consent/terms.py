"""A charter in plain words: what the study does, who is in it, and what will leave the site."""

from collections.abc import Callable
from typing import Any

from fedward_client.policy import Policy
from fedward_core import plugins
from fedward_core.errors import printable
from fedward_core.protocol.identity import fingerprint
from fedward_core.study.charter import Charter, study_id
from fedward_core.study.config import STRATEGIES
from fedward_core.study.release import Manifest
from fedward_strategies.recipes import options_of, stages_of

Terms = dict[str, list[str]]
"""Headings, and the lines under each."""


def _either(yes: str, no: str) -> Callable[[Any], str]:
    return lambda value: yes if value else no


def _model(name: str) -> str:
    is_plug_in = name in plugins.installed("networks")
    return f"a PLUG-IN network, installed at this site: {name}" if is_plug_in else name


def _strategy(name: str) -> str:
    return name if name in STRATEGIES else f"a PLUG-IN, whose code would run at this site: {name}"


_SETTINGS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "name": ("Name", str),
    "modality": ("Images", str),
    "classes": ("Classes", ", ".join),
    "multi_label": ("Labels", _either("any number of classes an image", "one class an image")),
    "recipe": ("Recipe", str),
    "preset": ("Its settings", {"practical": "fedward's", "paper": "the paper's"}.__getitem__),
    "model": ("Network", _model),
    "pretrained": ("Starts from", _either("weights that the coordinator sends", "random weights")),
    "trainable": ("Layers trained", str),
    "pooling": ("Head reads", lambda pools: ", ".join(pools) or "the network's top layer"),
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
    "seed": ("Seed", "{}, which also splits the patients".format),
    "confidence": ("Confidence", "prediction sets hold the truth for {:.1%} of patients".format),
    "guarantee": ("That holds", {"per-class": "in each class", "overall": "overall"}.__getitem__),
    "epsilon": (
        "Privacy",
        lambda epsilon: (
            f"differential, for the weights only, at epsilon {epsilon:g}"
            if epsilon
            else "no differential privacy"
        ),
    ),
    "delta": ("Its delta", "{:g}, where there is an epsilon".format),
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

_WITHOUT_TRAINING = (
    "name",
    "modality",
    "classes",
    "multi_label",
    "model",
    "confidence",
    "guarantee",
)
"""The settings that matter to a recalibration. The others are its base's."""


def terms_of(
    charter: Charter,
    site: str,
    policy: Policy,
    epsilon_spent: float = 0,
    base: Manifest | None = None,
) -> Terms:
    terms = {"This is a recalibration": _recalibration(base, site)} if base else {}
    terms |= {
        "What the study does": _settings(charter),
        "Who is in it (compare each fingerprint with its owner, by telephone)": _parties(
            charter, site
        ),
        "What will leave this site": _leaving(charter, policy),
        "Risks": _risks(charter),
    }
    if charter.study.epsilon:
        budget = f"is {policy.max_epsilon:g}" if policy.max_epsilon else "is not set"
        takes = "none, as it trains nothing" if charter.base else f"{charter.study.epsilon:g}"
        terms["Privacy budget"] = [
            f"This site's {budget}. Other studies have taken {epsilon_spent:g}, and this one takes "
            f"{takes}."
        ]
    return {heading: list(map(printable, lines)) for heading, lines in terms.items()}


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
    del settings["recipe_options"]
    lines = []
    every = (*_SETTINGS, *(key for key in settings if key not in _SETTINGS))
    for key in _WITHOUT_TRAINING if charter.base else every:
        label, words = _SETTINGS.get(key, (key, str))
        lines.append(f"{label:16} {words(settings[key])}")
    for name, field in () if charter.base else type(options).model_fields.items():
        value = getattr(options, name)
        said = "empty" if value is None else str(value).lower() if type(value) is bool else value
        lines.append(f"{name:16} {said} ({field.description})")
    return lines


def _parties(charter: Charter, site: str) -> list[str]:
    return [
        f"{fingerprint(charter.coordinator)}  the coordinator",
        *(
            f"{fingerprint(key)}  {name}{' (this site)' if name == site else ''}"
            for name, key in sorted(charter.sites.items())
        ),
    ]


def _leaving(charter: Charter, policy: Policy) -> list[str]:
    lines = [f"Masked, and readable only in a sum over {charter.min_cohort} or more sites:"]
    for stage in stages_of(charter):
        times = "once" if stage.rounds == 1 else f"up to {stage.rounds} times"
        lines.append(f"  {stage.discloses} ({stage.ring.length:,} numbers, {times})")
    lines.append(
        "Unmasked: public keys, hashes and fixed codes; whether this site is idle, at work or "
        "paused, and in which quarter of a task; which studies it has not approved."
    )
    if policy.share_drift_verdict:
        lines.append("Unmasked, as this site's policy allows: its one-word drift verdict.")
    return [*lines, "Never: an image, a label, a patient's id, a file's name or a site's results."]


def _risks(charter: Charter) -> list[str]:
    risks = [
        "Sums and the finished model still carry information about patients. A class that only "
        "this site holds is this site's in the sum.",
        "A coordinator that colludes with other sites learns the sum of the rest. One that sends "
        "a crafted model can extract patient data; the audit detects that afterwards.",
    ]
    if charter.quorum < len(charter.sites):
        risks.append(
            f"SMALLER QUORUM: the study goes on with {charter.quorum} of its {len(charter.sites)} "
            "sites. By varying who is in a sum, a dishonest coordinator can isolate this site's "
            "update."
        )
    if charter.min_cohort == 2:
        risks.append("TWO SITES: the other site can subtract its own part and read this one's.")
    return risks
