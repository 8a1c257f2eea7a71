"""Which release a site monitors, and what its status and metrics say of that."""

import os
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fedward_client.drift.history import DriftCheck, DriftHistory
from fedward_client.home import SiteHome
from fedward_client.inference.releases import released_study
from fedward_client.protocol.participant import Ending
from fedward_client.runtime import metrics
from fedward_core.protocol.heartbeat import Activity
from fedward_core.protocol.messages import Code
from fedward_core.study.release import MANIFEST_FILE, SignedManifest
from tests.support.command import fedward

_clock = count()


@pytest.fixture
def home(demo, tmp_path):
    leave_out = shutil.ignore_patterns("cache", "steps", "looks", "reports", "in-use.json")
    return SiteHome(shutil.copytree(demo / "sites" / "north", tmp_path / "home", ignore=leave_out))


def finish(home, name, weights="1" * 64, base=None, **manifest):
    """A later study's release appears in the home."""
    signed = SignedManifest.load(home.studies()[0].release / MANIFEST_FILE)
    study = signed.manifest.charter.study.model_copy(update={"name": name, "seed": next(_clock)})
    charter = signed.manifest.charter.model_copy(update={"study": study, "base": base})
    changed = signed.manifest.model_copy(update={"charter": charter, "weights": weights} | manifest)
    folder = home.study(charter.digest())
    signed.model_copy(update={"manifest": changed}).save(folder.release / MANIFEST_FILE)
    later = datetime.now().timestamp() + next(_clock)
    os.utime(folder.release / MANIFEST_FILE, (later, later))
    return folder


def check(folder, verdict="stable"):
    time, batch = datetime.now(UTC) + timedelta(seconds=next(_clock)), f"{next(_clock):064x}"
    figures = {"patients": 30, "p_value": 0.5, "effect_size": 0, "grade": None}
    DriftHistory(folder.drift).record(
        DriftCheck(batch=batch, time=time, folder="", looks_per_year=12, verdict=verdict, **figures)
    )


def test_an_experiment_never_takes_the_place_of_the_monitored_release(home):
    check(first := released_study(home))
    name = first.manifest().charter.study.name
    experiment, namesake = finish(home, "experiment"), finish(home, name)
    assert released_study(home, "experiment") == experiment
    check(experiment)
    assert released_study(home) == released_study(home, name) == first
    assert released_study(home, namesake.path.name) == namesake

    manifest = first.manifest()
    recalibrated = finish(home, "recalibrated", manifest.weights, manifest.digest())
    assert released_study(home) == recalibrated


def test_with_nothing_monitored_yet_the_latest_fit_release_is(home):
    fit = finish(home, "second", unfit_reasons=())
    finish(home, "third", unfit_reasons=("It is no better than chance.",))
    assert released_study(home) == fit


def test_a_site_names_the_release_in_use_and_its_status_shows_the_verdict(home, command):
    def site(*arguments):
        return command("site", *arguments, "--home", home.path)

    assert "Drift        Not checked yet" in site("status").out
    check(released_study(home))
    second = finish(home, "second")
    finish(home, "twin"), finish(home, "twin")
    assert "Name one by its id" in site("use", "twin").err
    assert "Choose one of" in site("use", "secnd").err
    assert site("use", "second").code == 0
    finish(home, "third")
    assert released_study(home) == second

    check(second), check(second, "drift")
    assert "'second', in use\nDrift        DRIFT, on " in site("status").out
    (standing,) = site("status", "--json").json["drift"]
    assert (standing["named"], standing["last_check"]["verdict"]) == (True, "drift")


def test_the_status_gives_a_final_refusal_and_loads_no_numpy(home):
    refusal = Ending(code=Code.BAD_MESSAGE, detail="The sum is false.")
    refusal.save(home.studies()[0].steps / "ending.json")
    check(home.studies()[0])
    done = fedward("site", "status", "--home", home.path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "refused to go on (bad-message). The sum is false." in done.stdout
    assert "pydantic" in done.stderr and " numpy" not in done.stderr


def test_the_metrics_file_is_one_that_prometheus_reads(home, tmp_path):
    check(finish(home, 'a "quoted" name'), "drift")
    metrics.write_for_site(home, tmp_path, Activity.STALLED)
    text = (tmp_path / metrics.SITE_FILE).read_text()
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    raised = {(each.name, *sorted(each.labels.values())) for each in samples if each.value == 1}
    assert ("fedward_local_activity", "north", "stalled") in raised
    (drift,) = (each for each in samples if each.name == "fedward_local_drift")
    assert (drift.value, drift.labels["study"]) == (1, 'a "quoted" name')
    if shutil.which("promtool"):
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
