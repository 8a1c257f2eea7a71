"""A multi-label study over real TLS and processes: interrupted, killed, and then resumed."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from fedward.simulation.output import Output
from fedward.simulation.prepare import prepare
from fedward_client.home import DataSource
from fedward_core.progress import silent
from fedward_server.federation.roster import read_roster
from fedward_server.home import CoordinatorHome
from fedward_strategies.recipes.study_file import read_study
from tests.end_to_end.simulation.folders import write_study
from tests.support.command import COMMAND, fedward, read_rows

pytestmark = pytest.mark.skipif(not Path("/proc/self").exists(), reason="lists processes in /proc")


def processes_naming(folder):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path] if str(folder).encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


def last_site(out):
    return max(
        (psutil.Process(int(e.parent.name)) for e in processes_naming(out)),
        key=lambda e: (len(e.parents()), e.pid),
    )


def stop_at(arguments, line_text, stop):
    """Returns the exit status, how many processes were running, and the rest of stderr."""
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell that runs the tests in the background has them ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        assert any(line_text in line for line in run.stderr)
        running = len(processes_naming(arguments[3]))
        stop(run)
        rest = run.stderr.read()
    return run.returncode, running, rest


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resumed")
    arguments = write_study(folder, multi_label=True)
    # One site has words of its own, and keeps its site file outside its export.
    sheet = folder / "c" / "labels.csv"
    sheet.write_text(sheet.read_text().replace("left", "links"))
    (folder / "c.yaml").write_text("labels: {links: left}")
    arguments += ["--site-file", f"c={folder / 'c.yaml'}", "--cache", folder / "kept"]
    # A terminal sends Ctrl-C to the whole foreground group.
    interrupted = stop_at(arguments, "Round 2", lambda run: os.killpg(run.pid, signal.SIGINT))
    after_interrupt = processes_naming(folder / "out")
    killed = stop_at(arguments, "Round 3", lambda run: run.kill())
    deadline = time.monotonic() + 30
    while (after_kill := processes_naming(folder / "out")) and time.monotonic() < deadline:
        time.sleep(0.1)
    lost = stop_at(arguments, "Round 4", lambda _: last_site(folder / "out").kill())
    return {
        "lost": (lost[0], lost[2], processes_naming(folder / "out")),
        "folder": folder,
        "arguments": arguments,
        "interrupted": (*interrupted, after_interrupt),
        "killed": (killed[1], after_kill),
        "resumed": fedward(*arguments, "--json"),
    }


def test_ctrl_c_leaves_no_process_behind(story):
    status, running, stderr, left = story["interrupted"]
    assert (status, running, left) == (130, 5, [])
    assert "Traceback" not in stderr


def test_sites_end_when_the_simulation_is_killed_outright(story):
    assert story["killed"] == (5, [])


def test_a_site_that_dies_is_named_and_ends_the_others(story):
    status, stderr, left = story["lost"]
    assert (status, left) == (1, [])
    assert "the site c ended with status -9" in stderr


def test_the_same_command_resumes_and_learns_both_findings(story):
    assert story["resumed"].returncode == 0, story["resumed"].stderr
    summary = json.loads(story["resumed"].stdout)
    assert summary == json.loads((story["folder"] / "out" / "summary.json").read_text())
    assert summary["status"] == "complete"
    assert [each["number"] for each in summary["rounds"]] == [1, 2, 3, 4]
    assert min(auc for site in summary["sites"].values() for auc in site["auc"].values()) > 0.9


def test_the_study_ran_in_a_served_federation(story):
    home = story["folder"] / "out" / "coordinator"
    assert list(read_roster(CoordinatorHome(home)).admitted()) == ["a", "b", "c"]
    status = fedward("study", "status", "patches <b>", "--home", home).stdout
    assert "complete" in status and "The shared model, on about" in status


def test_a_finished_run_is_shown_again_without_its_sites(story):
    out = story["folder"] / "out"
    for log in out.glob("sites/*/site.log"):
        log.unlink()
    shutil.rmtree(out / "release")
    again = fedward(*story["arguments"])
    assert again.returncode == 0, again.stderr
    assert "AUC, left, shared model" in again.stdout
    assert not list(out.glob("sites/*/site.log"))
    assert (out / "release" / "release.json").exists()
    assert json.loads((out / "summary.json").read_text()) == json.loads(story["resumed"].stdout)


def test_the_cache_outlasts_the_output_and_spares_a_second_decoding(story, tmp_path):
    folder, study = story["folder"], read_study(story["folder"] / "study.yaml")
    pixels = {path: path.stat().st_ino for path in (folder / "kept").glob("*.cache/??/*")}
    assert len(pixels) == 180
    sources = {name: DataSource(folder=folder / name) for name in "ab"}
    caches = {name: folder / "kept" / f"{name}.cache" for name in sources}
    prepare(study, sources, Output(tmp_path), silent, 2, caches)
    assert {path: path.stat().st_ino for path in pixels} == pixels
    assert not list(tmp_path.rglob("index.sqlite"))


def test_the_coordinator_holds_no_patient_id_or_data_path(story):
    out = story["folder"] / "out"
    files = [*(out / "coordinator").rglob("*"), *out.glob("sites/*/ledger.jsonl")]
    content = b"".join(path.read_bytes() for path in files if path.is_file())
    assert b"PRIVATE-0-" in (out / "sites" / "a" / "splits.csv").read_bytes()
    assert b"PRIVATE-0-" not in content
    assert str(story["folder"]).encode() not in content


def test_the_studys_name_stays_text_in_the_report(story):
    assert "patches &lt;b&gt;" in (story["folder"] / "out" / "report.html").read_text()


def test_a_multi_label_prediction_names_each_finding(story, tmp_path):
    folder = story["folder"]
    result = fedward("predict", folder / "out/release", folder / "a", "--csv", tmp_path / "p.csv")
    assert result.returncode == 0, result.stderr
    labels = {row["file"]: row["label"] for row in read_rows(folder / "a" / "labels.csv")}
    rows = read_rows(tmp_path / "p.csv")
    assert len(rows) == 60
    assert sum(row["prediction"] == labels[Path(row["file"]).name] for row in rows) >= 50


def test_a_changed_study_or_changed_labels_do_not_resume(story):
    result = fedward(*story["arguments"], "--seed", "1")
    assert (result.returncode, "differs in seed" in result.stderr) == (2, True)
    sheet = story["folder"] / "b" / "labels.csv"
    sheet.write_text(sheet.read_text().replace("No Finding", "left", 1))
    result = fedward(*story["arguments"])
    assert (result.returncode, "images or labels differ" in result.stderr) == (2, True)
