"""One folder cut into sites, with a plug-in strategy and network, and every comparison."""

import json
import os

import pytest
from sklearn.metrics import roc_auc_score

from tests.end_to_end.simulation.folders import write_site
from tests.support.command import fedward, read_rows

PLUG_IN = """
from torch import nn

from fedward_strategies.strategy import BUILT_IN


class Timid(BUILT_IN["fedbn"]):
    share: float = 0.5

    def step(self, mean, memory, round_number):
        return self.share * mean, memory


def coarse(study, fetch_pretrained):
    layers = nn.AvgPool2d(4), nn.Flatten(), nn.Linear(192, 16), nn.LayerNorm(16)
    return nn.Sequential(*layers)
"""
ENTRY_POINTS = """
[fedward.strategies]
timid = extras:Timid
[fedward.networks]
coarse = extras:coarse
"""
STUDY = """\
name: trial
modality: chest-xray
classes: [left, right]
model: coarse
strategy: timid
strategy_options: {share: 0.9}
image_size: 32
rounds: 2
patience: 0
learning_rate: 0.01
"""


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial")
    (info := folder / "packages" / "extras-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: extras\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (info.parent / "extras.py").write_text(PLUG_IN)
    (folder / "study.yaml").write_text(STUDY)
    write_site(folder / "all", 0, patients=240)
    paths = [str(info.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {"PYTHONPATH": os.pathsep.join(paths)}
    arguments = [
        "simulate",
        folder / "study.yaml",
        "--cut",
        folder / "all",
        "--out",
        folder / "out",
    ]
    result = fedward(*arguments, "--pooled", "--leave-one-out", "--json", env=env)
    assert result.returncode == 0, result.stderr
    return folder, json.loads(result.stdout)["sites"], env


def test_the_cut_gives_each_patient_to_one_site(trial):
    folder, sites, _ = trial
    held = [read_rows(folder / "out" / "sites" / name / "splits.csv") for name in sites]
    assert len(held) == 3
    assert min(map(len, held)) > 50
    assert sum(map(len, held)) == len({row["patient"] for rows in held for row in rows}) == 240


def test_every_comparison_is_reported(trial):
    folder, sites, _ = trial
    for name, site in sites.items():
        gain = site["gain"]["classes"][1]
        assert site["gain"]["own_layers"]
        assert gain["personalised"] == site["auc"]["right"]
        aucs = gain["alone"], gain["shared"], site["pooled_auc"]["right"]
        assert min(*aucs, site["left_out"]["auc"]["right"]) > 0.9
        (own_report,) = (folder / "out" / "sites" / name).glob("studies/*/report.html")
        assert "Personalised</th>" in own_report.read_text()
        others = folder / "out" / "left-out" / name / "sites"
        assert {path.name for path in others.iterdir()} == sites.keys() - {name}
        assert all("min_cohort: 2" in path.read_text() for path in others.glob("*/policy.yaml"))
    assert "Coverage when left out" in (folder / "out" / "report.html").read_text()


def test_predicting_with_a_home_applies_its_personalisation(trial):
    folder, sites, env = trial
    home = folder / "out" / "sites" / "site-1"
    tests = [row["file"] for row in read_rows(home / "splits.csv") if row["split"] == "test"]
    arguments = ["predict", folder / "out" / "release", *(folder / "all" / f for f in tests)]
    probabilities = []
    for options in ([], ["--home", home]):
        result = fedward(*arguments, *options, "--csv", folder / "p.csv", env=env)
        assert result.returncode == 0, result.stderr
        rows = read_rows(folder / "p.csv")
        probabilities.append([float(row["p_right"]) for row in rows])
    assert probabilities[0] != probabilities[1]
    right = [row["file"].endswith(".png") for row in rows]
    assert roc_auc_score(right, probabilities[1]) == pytest.approx(sites["site-1"]["auc"]["right"])


def test_a_missing_plug_in_is_named_with_its_line(trial):
    folder, _, _ = trial
    result = fedward("simulate", folder / "study.yaml", "--out", folder / "none")
    assert result.returncode == 2
    assert "line 5: strategy cannot be 'timid'" in result.stderr
