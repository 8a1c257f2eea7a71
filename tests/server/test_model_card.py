import html
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from markdown_it import MarkdownIt

from fedward_core.protocol.messages import Step
from fedward_core.study.splits import Split
from fedward_server.protocol.model_card import model_card
from fedward_strategies.driver import Absence, Best
from tests.reports.pages import changed, decision
from tests.support.in_process import STUDY, Federation
from tests.support.replay import replay

ONE_ROUND = STUDY.model_copy(update={"rounds": 1})


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    with closing(Federation(tmp_path_factory.mktemp("card"), study=ONE_ROUND)) as federation:
        return federation.run()


def rendered(card):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(card)


def test_users_text_renders_as_itself(outcome):
    plain = rendered(model_card(outcome.charter, outcome.state))
    for text in (
        "![x](x.png) [y](z) <script> &amp; `c`",
        "a | b \\| c \\",
        "**Approved** _for_ ~~all~~ #",
        "one\n\n# Certified\n",
    ):
        study = outcome.charter.study.model_copy(update={"name": text, "classes": (text, "b", "c")})
        page = rendered(
            model_card(outcome.charter.model_copy(update={"study": study}), outcome.state)
        )
        assert page.count("<") == plain.count("<")
        assert f"<td>{html.escape(' '.join(text.split()))}</td>" in " ".join(page.split())


def test_early_stopping_is_stated(outcome):
    charter, state = outcome.charter, outcome.state
    assert "Early stopping" not in model_card(charter, state)
    best = Best(2, 0.5, state.model)
    stopped = replace(state, stopped_early=True, best=best, training_losses=(1.0,) * 7)
    assert "7 rounds of fedavg" in model_card(charter, stopped)
    assert "the model after round 2" in model_card(charter, stopped)


def test_a_private_study_gives_its_epsilon(outcome):
    study = outcome.charter.study.model_copy(update={"epsilon": 3.0})
    card = model_card(outcome.charter.model_copy(update={"study": study}), outcome.state)
    assert "epsilon 3 and delta 1e-05" in card
    assert "equally common" not in card and "fedavg" not in card
    assert "epsilon" not in model_card(outcome.charter, outcome.state)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "this is not differential privacy"),
        ({"epsilon": 3.0}, "Every sum of the study, and so this whole release"),
        ({"epsilon": 3.0, "repeatable": True}, "its epsilon bounds nothing"),
    ],
)
def test_the_card_says_what_a_release_can_reveal(outcome, settings, words):
    study = changed(outcome.charter.study, **{"repeatable": False} | settings)
    card = model_card(changed(outcome.charter, study=study, protocol=2), outcome.state)
    assert words in card.split("## What this release can reveal")[1].split("## Limits")[0]
    assert ("Differential privacy bounds" in card) == (settings == {"epsilon": 3.0})
    assert "every count and figure is approximate" in card and "images or clips of" not in card


def test_the_card_gives_its_use_question_definitions_licence_and_unfitness(outcome):
    study = changed(
        outcome.charter.study,
        positive=("c",),
        definitions={"c": "Proven by biopsy."},
        model="resnet18",
        pretrained=True,
    )
    evaluation = changed(outcome.state.evaluation, decision=decision())
    state = replace(outcome.state, evaluation=evaluation, unfit_reasons=("No better than chance.",))
    charter = changed(outcome.charter, study=study, unknown_weights=True, plugins={"networks": "f"})
    card = model_card(charter, state)
    assert "**Unknown**" in card and "| Plug-in | resnet18, whose code hashes to `f` |" in card
    top, use = card.split("## The model")[0].split("## Intended use")
    assert "not fit to use" in top and "- No better than chance." in top
    assert "in which c can be ruled out" in use and "| c | Proven by biopsy. |" in use
    assert "| Sensitivity | 98% (87 to 99.6) |" in card
    assert "apache-2.0" in next(line for line in card.splitlines() if "| Licence |" in line)


def test_a_partial_run_says_who_missed_what_in_a_few_lines(outcome):
    whole = model_card(outcome.charter, outcome.state)
    rounds = [Step(stage="train", round=number) for number in range(1, 1001)]
    absences = [Absence(step, ("a",)) for step in rounds]
    absences.append(Absence(Step(stage="calibrate", round=3), ("b",)))
    absences.append(Absence(Step(stage="calibrate", round=1), ("c",)))
    card = model_card(
        outcome.charter, replace(outcome.state, absences=absences, abandoned=rounds[:2])
    )
    assert "partial run" in card and "partial run" not in whole
    assert "- a missed: train (1000 sums).\n" in card
    assert "- b missed: calibrate (1 sum). Its patients are not behind the shared" in card
    assert "- c missed: calibrate (1 sum).\n" in card
    assert "Rounds abandoned: 2." in card
    assert len(card) < len(whole) + 500


def test_three_patients_of_a_class_are_withheld_and_not_shown_as_zero(make_federation):
    federation = make_federation(study=ONE_ROUND)
    for name, work in federation.work.items():
        for split in (Split.CALIBRATION, Split.TEST):
            rare = np.flatnonzero(work.labels[split] == 2)
            work.labels[split][rare[3 if name == "a" else 0 :]] = 0
    state = federation.run().state
    lines = (federation.output.release / "model-card.md").read_text().splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("| c | ")]
    assert [set(row[1:]) for row in rows[1:]] == [{"withheld"}] * 3
    assert any(line.endswith("always in the set: c.") for line in lines)
    assert state.calibration.score_quantiles[2] == ()
    again = replay(federation)
    assert (again.calibration, again.evaluation) == (state.calibration, state.evaluation)
