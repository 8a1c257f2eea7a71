"""Enrolment and a site's daily life, by the commands alone."""

import re
import shutil
import signal
import subprocess
import sys

from fedward_client.runtime.overview import ill_health, read_status
from tests.support.command import COMMAND
from tests.support.served import wait_for


def test_a_hospital_joins_a_running_federation_renews_its_key_and_is_revoked(
    served, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    hub, home = ("--home", served.home.path), served.site("d")
    served.serve()
    served.start("a")
    invited = command("federation", "invite", "d", *hub, "--json").json
    monkeypatch.setenv("FEDWARD_HOME", str(home.path))
    assert command("site", "join", "d.invitation.json", "--fingerprint", "0000").code == 2
    assert not home.path.exists()
    joined = command("site", "join", "d.invitation.json", "--fingerprint", invited["fingerprint"])
    ours = ("--fingerprint", re.search(r"This site +(\S+)", joined.out)[1])

    with subprocess.Popen([*COMMAND, "site", "run"], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: "does not know this site's key" in command("site", "health").out)
            assert command("federation", "admit", "d.request.json", *ours, *hub).code == 0
            wait_for(lambda: command("site", "health").code == 0)

            wait_for(lambda: "Computes on  the " in command("site", "status").out)
            wait_for((home.metrics / "fedward-site.prom").exists)

            request = command("site", "renew", "--out", "-").out.encode()
            assert command("federation", "renew", "-", *ours, *hub, typed=request).code == 0
            wait_for(lambda: command("site", "health").code == 1)
            wait_for(lambda: command("site", "health").code == 0)

            command("federation", "revoke", "d", *hub)
            wait_for(lambda: "has revoked" in command("site", "health").out)
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 0
        finally:
            process.kill()
    assert ill_health(read_status(served.site("a"))) is None
    sites = command("federation", "list", *hub, "--json").json["sites"]
    assert [site["standing"] for site in sites.values()] == ["admitted"] * 3 + ["revoked"]


def test_a_paused_site_does_no_work_until_it_is_resumed(served, command):
    home = ("--home", served.site("a").path)
    command("site", "pause", *home)
    served.serve()
    served.start("abc")
    order = served.launch()
    wait_for(
        lambda: served.presence("a") == "paused" and served.site("b").study(order.id).has_begun()
    )
    wait_for(lambda: command("site", "health", *home).code == 0)
    assert not served.site("a").study(order.id).has_begun()
    command("site", "resume", *home)
    assert served.ended(order).phase == "complete"
    assert command("site", "status", *home, "--json").json["studies"][0]["state"] == "finished"


def test_a_letter_never_overwrites_another_kind_of_file(served, command):
    key = served.home.signing_key
    before = key.read_bytes()
    assert command("federation", "invite", "d", "--home", served.home.path, "--out", key).code == 2
    assert key.read_bytes() == before


def test_status_loads_no_heavy_library(served):
    profiled = [sys.executable, "-X", "importtime", *COMMAND[1:]]
    done = subprocess.run(
        [*profiled, "site", "status", "--home", served.site("a").path], capture_output=True
    )
    assert done.returncode == 0
    assert not re.search(rb"\| +(numpy|torch|flwr|scipy|httpx|pydicom)\n", done.stderr)


def test_a_withdrawal_after_a_study_names_the_model_and_clears_the_reference(
    demo, command, tmp_path
):
    home = shutil.copytree(demo / "sites" / "north", tmp_path / "north")
    rows = (line.split(",") for line in (home / "splits.csv").read_text().splitlines())
    patient = next(patient for _, patient, split in rows if split == "calibration")
    said = command("site", "withdraw", patient, "--home", home, "--json").json
    (model,) = said["studies"]
    assert (model["outcome"], model["shaped"]) == ("released", ["the thresholds and baselines"])
    assert (said["cached_images"], said["reference_images"]) == (1, 1)
    holders = {
        p.name for p in home.rglob("*") if p.is_file() and patient.encode() in p.read_bytes()
    }
    assert holders == {"withdrawn.json", "splits.csv", "patients.json"}
