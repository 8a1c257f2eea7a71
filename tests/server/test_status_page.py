"""The status page, in a real browser and at the socket."""

import http.client
import threading
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fedward_server.federation.certificates import certificate_end
from fedward_server.report.files import report_path
from fedward_server.status import page as status
from fedward_server.status.metrics import GAUGES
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
from tests.support.browser import browser
from tests.support.in_process import STUDY
from tests.support.served import HOST, Homes

MARKUP = "<img src=x onerror=alert(1)>"
SITES = {"north": "working", "south": "slow", "east": "paused", "west": "offline"}


def fill(homes):
    """A study store with a little of everything in it."""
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
        report.save(homes.store.status_file(order.id))
    verdict = SharedVerdict(
        study="breast", verdict="drift", received=now(), author="0" * 64, number=1
    )
    Verdicts(sites={"north": verdict}).save(homes.store.verdicts_file)
    publish(homes)


def publish(homes, sites=SITES, age=-timedelta(days=1)):
    """By default from the future, so that it stays fresh however slow the machine is."""
    ServerStatus(
        federation="Coast",
        address="coordinator.example.org:443",
        port=443,
        status_page=None,
        written=now() - age,
        sites={s: SiteView(presence=word, last_contact=now()) for s, word in sites.items()},
        warnings=("The certificate expires soon.",),
    ).save(homes.store.serving_file)


@pytest.fixture
def homes(tmp_path):
    homes = Homes(tmp_path, SITES)
    fill(homes)
    return homes


@pytest.fixture
def address(homes, monkeypatch):
    monkeypatch.setattr(status, "REFRESH_SECONDS", 0.2)
    with status.open_status_page(homes.store, 0) as address:
        yield address


@pytest.fixture
def page(address):
    yield browser().open(address)
    browser().open("about:blank")


def shows(page, words):
    page.wait_for(f"document.body.innerText.includes({words!r})")


def gauges(address):
    connection = http.client.HTTPConnection(HOST, urlsplit(address).port, timeout=60)
    connection.request("GET", "/metrics")
    families = list(text_string_to_metric_families(connection.getresponse().read().decode()))
    connection.close()
    return {
        family.name.removeprefix("fedward_"): {
            each.labels.get("study") or next(iter(each.labels.values()), ""): each.value
            for each in family.samples
        }
        for family in families
    }


def test_a_browser_shows_sites_studies_curves_and_verdicts(page):
    columns = [page.texts(f"#sites td:nth-child({number})") for number in range(1, 6)]
    assert dict(zip(*columns[:2], strict=True)) == SITES
    assert (columns[4][0].split()[0], columns[3][2]) == ("drift", MARKUP)
    waiting, running, finished = page.texts("section")
    assert MARKUP in waiting and "waiting for approval: east" in waiting
    assert "running at train-0003: south (slow) 2 of 8 rounds" in running
    assert "west was absent from 1 of the sums" in finished and "Released" in finished
    lines = "[...document.querySelectorAll('polyline')].map(line => line.points.length)"
    assert page.run(lines) == [2, 7, 8]
    assert page.texts("#warnings .banner") == ["The certificate expires soon."]
    assert not page.texts("img, form")


def test_thirty_sites_fit_every_width(homes, page):
    publish(homes, {f"{'hospital' * 7}{number}": "offline" for number in range(30)})
    shows(page, "0 of 30")
    assert page.faults() == []


def test_news_arrive_and_leave_the_selection_alone(homes, page):
    page.run("getSelection().selectAllChildren(document.querySelector('section:last-child code'))")
    selected = page.run("getSelection().toString()")
    publish(homes, SITES | {"west": "stalled"})
    finished = homes.store.find("breast")
    (report := report_path(homes.home.path, finished.request.id)).write_text("<p>Its report")
    shows(page, "stalled")
    assert page.run("getSelection().toString()") == selected == finished.request.id
    page.run("getSelection().empty()")
    shows(page, "Read the study's report")
    assert page.open(page.run("document.links[0].href")).text() == report.read_text()[3:]


def test_a_server_that_stops_answering_leaves_a_stale_page_with_what_it_knew(page, monkeypatch):
    may_answer, document = threading.Event(), status._document
    monkeypatch.setattr(status, "_document", lambda *a: may_answer.wait(60) and document(*a))
    shows(page, "stale: the coordinator is not answering")
    assert page.texts("#sites td:first-child") == list(SITES)
    assert "grayscale" in page.run("getComputedStyle(document.getElementById('sites')).filter")
    may_answer.set()
    page.wait_for("!document.body.innerText.includes('stale')")


def test_a_coordinator_that_hangs_is_stale_and_keeps_its_sites(homes, address, page):
    assert gauges(address)["coordinator_up"] == {"": 1}
    publish(homes, age=timedelta(seconds=11))
    shows(page, "stale: the coordinator has stopped reporting")
    assert page.open(address).texts("#sites td:first-child") == list(SITES)
    assert gauges(address)["coordinator_up"] == {"": 0}
    # On a full disk the server can still touch the file, which it does to show that it lives.
    publish(homes, age=timedelta(minutes=1))
    shows(page, "cannot write to")


def test_damaged_files_are_named_and_the_rest_still_shows(homes, address, page):
    store, running = homes.store, homes.store.find("fundus").request.id
    for path in (store.request_file(running), store.verdicts_file, store.serving_file):
        path.write_text("{")
    store.request_file("0" * 16).write_bytes(b"\xff")
    (store.study_folder(running) / "charter.json").unlink()
    assert page.open(address).text("#warnings").count("is damaged") == 4
    assert len(page.texts("section")) == 3 and page.texts("#sites td:first-child") == list(SITES)
    assert gauges(address)["coordinator_damaged_files"] == {"": 4}


def test_metrics_say_what_an_alert_needs(homes, address):
    publish(homes, SITES | {"gone": "revoked"})
    found = gauges(address)
    assert found.keys() == GAUGES.keys()
    assert found["member_drift"] == {"north": 1, "south": 0, "east": 0, "west": 0}
    assert found["study_running"] == {"fundus": 1, "breast": 0, MARKUP: 0}
    expiry = found["certificate_expiry_timestamp_seconds"]
    assert expiry["server"] == certificate_end(homes.home.tls).timestamp() < expiry["authority"]
    before = found["study_last_progress_timestamp_seconds"]
    running = homes.store.study_folder(homes.store.find("fundus").request.id)
    (running / "steps" / "train-0003").mkdir(parents=True)
    after = gauges(address)["study_last_progress_timestamp_seconds"]
    assert [name for name in after if after[name] > before[name]] == ["fundus"]


@pytest.mark.parametrize(
    ("method", "path", "host", "code"),
    [
        ("GET", "/", "localhost:9000", 200),
        ("GET", "/", "elsewhere.example", 421),
        ("GET", "/", "localhost.elsewhere.example", 421),
        ("GET", "/../roster.json", "localhost", 404),
        ("GET", "/metrics", "elsewhere.example", 421),
        ("GET", "/studies/0123456789abcdef/report.html", "localhost", 404),
        ("POST", "/", "localhost", 501),
    ],
)
def test_only_a_plain_request_from_this_machine_is_answered(address, method, path, host, code):
    assert urlsplit(address).hostname == HOST
    connection = http.client.HTTPConnection(HOST, urlsplit(address).port, timeout=60)
    connection.request(method, path, headers={"Host": host})
    response = connection.getresponse()
    assert (response.status, b"breast" in response.read()) == (code, code == 200)
    connection.close()
