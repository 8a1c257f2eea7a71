"""The status page, in a real browser and at the socket."""

import http.client
import os
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
from bs4 import BeautifulSoup

from fedward_server.status.page import open_status_page
from fedward_server.studies.store import (
    Phase,
    Presence,
    ServerStatus,
    SharedVerdict,
    SiteView,
    StudyStatus,
    Verdicts,
    now,
)
from tests.support.in_process import STUDY
from tests.support.served import HOST, Homes

MARKUP = "<img src=x onerror=alert(1)>"
SITES = {"north": "working", "south": "slow", "east": "paused", "west": "offline"}


def fill(homes):
    """A desk with a little of everything on it."""
    reports = {
        "breast": StudyStatus(
            phase=Phase.PARTIAL,
            ended=now(),
            training_losses=(1.1, 0.8, None, 0.6, 0.52, 0.47, 0.45, 0.44),
            validation_losses=(1.2, 0.9, 0.8, None, 0.66, 0.63, 0.62, 0.62, 0.63),
            missed={"west": 1},
        ),
        "fundus": StudyStatus(
            phase=Phase.RUNNING,
            step="train-0003",
            training_losses=(1.0, 0.9),
            waiting_for={"north": Presence.WORKING, "south": Presence.SLOW},
        ),
        MARKUP: StudyStatus(
            phase=Phase.AWAITING_APPROVAL, waiting_for={"east": Presence.UNAPPROVED}
        ),
    }
    for name, report in reports.items():
        order = homes.launch(STUDY.model_copy(update={"name": name, "rounds": 8}), quorum=3)
        report.save(homes.store.report_file(order.id))
    verdict = SharedVerdict(
        study="breast", verdict="drift", received=now(), author="0" * 64, number=1
    )
    Verdicts(sites={"north": verdict}).save(homes.store.verdicts_file)
    ServerStatus(
        federation="Coast",
        address="coordinator.example.org:443",
        port=443,
        status_page=None,
        written=now().replace(year=now().year + 1, day=1),
        sites={s: SiteView(presence=word, last_contact=now()) for s, word in SITES.items()},
        warnings=("The certificate expires soon.",),
    ).save(homes.store.serving_file)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    homes = Homes(tmp_path_factory.mktemp("page"), SITES)
    fill(homes)
    with open_status_page(homes.store, 0) as address:
        yield address


def browser(profile, *arguments):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not installed")
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    options = [
        *("--headless", "--no-first-run", "--no-proxy-server", f"--user-data-dir={profile}"),
        *(f"--disable-{feature}" for feature in quiet),
        f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    return subprocess.run([program, *options, *arguments], capture_output=True, timeout=300).stdout


def test_a_browser_shows_sites_studies_curves_and_verdicts(address, tmp_path):
    page = BeautifulSoup(browser(tmp_path, "--dump-dom", address), "html.parser")
    rows = [[cell.get_text().strip() for cell in row("td")] for row in page.select("#sites tr")[1:]]
    assert {row[0]: row[1] for row in rows} == SITES
    assert (rows[0][4].split()[0], rows[2][3]) == ("drift", MARKUP)
    waiting, running, finished = (" ".join(s.get_text().split()) for s in page("section"))
    assert MARKUP in waiting and "waiting for approval: east" in waiting
    assert "running at train-0003: south (slow) 2 of 8 rounds" in running
    assert "west was absent from 1 of the sums" in finished and "Released" in finished
    assert [len(line["points"].split()) for line in page("polyline")] == [2, 7, 8]
    assert "expires soon" in page.select_one(".banner").get_text()
    assert not page(["img", "script", "form"])


@pytest.mark.parametrize(
    ("method", "path", "host", "status"),
    [
        ("GET", "/", "localhost:9000", 200),
        ("GET", "/", "elsewhere.example", 421),
        ("GET", "/", "localhost.elsewhere.example", 421),
        ("GET", "/../roster.json", "localhost", 404),
        ("POST", "/", "localhost", 501),
    ],
)
def test_only_a_plain_look_from_this_machine_is_answered(address, method, path, host, status):
    assert urlsplit(address).hostname == HOST
    connection = http.client.HTTPConnection(HOST, urlsplit(address).port, timeout=60)
    connection.request(method, path, headers={"Host": host})
    response = connection.getresponse()
    assert (response.status, b"breast" in response.read()) == (status, status == 200)
    connection.close()
