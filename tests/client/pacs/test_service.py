"""The service in this process, with a real release, over real DICOM on loopback."""

import errno
import json
import os
import shutil
import socket
import ssl
import struct
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from pydicom import uid
from pynetdicom import AE, _config

import fedward
from fedward_client.consent.withdrawal import withdraw
from fedward_client.home import SiteHome
from fedward_client.pacs import delivery, monitoring, service, spool
from fedward_client.pacs.settings import Caller, Destination, Settings, TlsFiles, address_of
from fedward_client.pacs.spool import spools_of
from fedward_client.policy import Policy
from fedward_client.runtime import metrics
from fedward_client.runtime.scheduled_drift import ScheduledDrift
from fedward_core.errors import FedwardError, InputError
from fedward_core.progress import silent
from tests.support.dicom_peers import LOOPBACK, Archive, free_port, image, send, values_of
from tests.support.served import wait_for


@pytest.fixture(scope="module")
def model(lesions):
    return fedward.load(lesions.release, home=lesions.site("large").path)


@pytest.fixture
def ward(lesions, model, tmp_path, monkeypatch):
    """A home, an archive that is up, and `running`, which runs the service meanwhile."""
    leave_out = shutil.ignore_patterns("cache", "steps", "looks", "reports")
    home = SiteHome(
        shutil.copytree(lesions.site("large").path, tmp_path / "home", ignore=leave_out)
    )
    monkeypatch.setattr(_config, "UNRESTRICTED_STORAGE_SERVICE", False)
    monkeypatch.setattr(service, "rehearse", lambda *_: None)
    monkeypatch.setattr(service, "POLL_SECONDS", 0.03)
    monkeypatch.setattr(metrics, "EVERY_SECONDS", 0.1)
    monkeypatch.setattr(spool, "MAX_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(delivery, "MAX_RECONNECT_SECONDS", 0.1)
    (study,) = home.studies()
    ward = SimpleNamespace(home=home, study=study, archive=Archive().start(), port=free_port())

    @contextmanager
    def running(model=model, **changes):
        callers = (Caller.parse("PACS"), Caller.parse("ELSEWHERE@192.0.2.1"))
        to, limits = Destination.parse(str(ward.archive)), (2**20, 2**30, 4)
        listen = (LOOPBACK, ward.port)
        settings = Settings("FEDWARD", listen, callers, to, None, 0, 30, *limits, home.metrics)
        stop = threading.Event()
        made = service.PacsService(
            home, model, study.manifest(), replace(settings, **changes), stop
        )
        shutil.rmtree(home.metrics, ignore_errors=True)
        (thread := threading.Thread(target=made.run)).start()
        try:
            wait_for(lambda: any(home.metrics.glob("*.prom")))
            yield
        finally:
            stop.set()
            thread.join()

    ward.running = running
    ward.held = lambda: list(home.pacs.rglob("*.dcm"))
    ward.reports = lambda exam=None: ward.archive.stored("SR", exam)
    ward.metrics = lambda: (home.metrics / "fedward-pacs-FEDWARD.prom").read_text()
    yield ward
    ward.archive.stop()


def backlog(ward):
    (found,) = (each.backlog() for each in spools_of(ward.home))
    return found.examinations, found.results


def settle(ward):
    wait_for(lambda: backlog(ward) == (0, 0))


def test_an_examination_is_answered_once_and_again_only_for_a_new_image(ward):
    with ward.running(quiet_seconds=3600):
        assert send(ward.port, [image(1, 1), image(1, 2)]) == [0, 0]
        assert (len(ward.held()), backlog(ward)) == (2, (1, 0))
    with ward.running():
        settle(ward)
        (first,) = ward.reports(1)
        # A PACS that forwards all that it gets sends the results back too.
        assert send(ward.port, [image(1, 2), first, *ward.archive.stored("OT")]) == [0, 0, 0]
        assert (len(ward.held()), backlog(ward)) == (2, (0, 0))
        send(ward.port, [image(1, 3)])
        settle(ward)
        wait_for(lambda: 'event="answered",title="FEDWARD"} 2.0' in ward.metrics())
    _, second = ward.reports(1)
    assert [len(values_of(each, "Source of Measurement")) for each in (first, second)] == [2, 3]
    earlier = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert earlier.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert "MRN" not in ward.metrics()


def test_two_patients_under_one_study_uid_are_answered_apart(ward):
    with ward.running():
        send(ward.port, [image(1, 1), image(1, 2, PatientID="OTHER")])
        settle(ward)
    assert [each.PatientID for each in ward.reports()] == ["MRN-1", "OTHER"]


def test_results_wait_for_an_archive_that_is_away_or_full(ward, caplog):
    ward.archive.stop()
    with ward.running():
        send(ward.port, [image(1)])
        wait_for(lambda: "does not answer" in caplog.text)
    ward.archive.status = 0xA700
    ward.archive.start()
    with ward.running():
        wait_for(lambda: "status 0xA700" in caplog.text)
        ward.archive.status = 0
        settle(ward)
    assert [len(copies) for copies in ward.archive.copies.values()] == [1, 1]


def test_an_examination_that_fails_holds_up_no_other_and_is_tried_again(ward, model):
    faults = [RuntimeError("once")]

    def predict(*files):
        if faults:
            raise faults.pop()
        return model.predict(*files)

    with ward.running(SimpleNamespace(predict=predict)):
        send(ward.port, [image(1), image(2)])
        settle(ward)
    assert sorted(each.PatientID for each in ward.reports()) == ["MRN-1", "MRN-2"]


@pytest.mark.parametrize(
    ("title", "called", "reason"),
    [("STRANGER", "FEDWARD", 3), ("ELSEWHERE", "FEDWARD", 3), ("PACS", "ANOTHER", 7)],
)
def test_an_unknown_caller_is_rejected(ward, title, called, reason):
    entity = AE(title)
    entity.add_requested_context(uid.UltrasoundImageStorage)
    with ward.running():
        association = entity.associate(LOOPBACK, ward.port, ae_title=called)
    answer = association.acceptor.primitive
    assert association.is_rejected and (answer.result, answer.diagnostic) == (1, reason)


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_damaged_and_oversized_objects_are_refused_and_the_report_counts_them(ward):
    cut, escaping = image(1, 2), image(2, StudyInstanceUID="../..")
    cut.PixelData = cut.PixelData[:100]
    large = image(1, 3, np.zeros((1500, 1500), np.uint8))
    with ward.running(quiet_seconds=3600):
        statuses = send(ward.port, [cut, large, escaping, image(1, 1)])
        assert statuses == [0xC000, 0xA700, 0xA900, 0]
    with ward.running():
        settle(ward)
    assert "refused or are no longer held: 2" in str(values_of(*ward.reports(), "Comment"))
    assert len(ward.held()) == 1


def test_connections_and_packets_past_the_limits_are_refused(ward):
    entity = AE("PACS")
    entity.add_requested_context(uid.UltrasoundImageStorage)
    with ward.running(max_associations=1):
        first, second = (entity.associate(LOOPBACK, ward.port, ae_title="FEDWARD") for _ in "12")
        assert (first.is_established, second.acceptor.primitive.result) == (True, 2)
        first.release()
        with socket.create_connection((LOOPBACK, ward.port), timeout=30) as connection:
            connection.sendall(struct.pack(">BBL", 1, 0, 2**31))
            assert connection.recv(1) == b""


def test_a_full_disk_is_refused_and_nothing_is_acknowledged(ward, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with ward.running():
        for fault in ((spool, "RESERVE_BYTES", 2**60), (os, "fsync", no_space)):
            with monkeypatch.context() as patch:
                patch.setattr(*fault)
                assert send(ward.port, [image(1)]) == [0xA700]
            assert (ward.held(), backlog(ward)) == ([], (0, 0))
        assert send(ward.port, [image(1)]) == [0]
        settle(ward)
    assert "refused" not in str(values_of(*ward.reports(), "Comment"))


def test_only_answered_images_make_way_for_new_ones(ward):
    room = {"max_spool_bytes": len(image(1).PixelData) * 3 // 2}
    with ward.running(quiet_seconds=3600, **room):
        assert send(ward.port, [image(1), image(2)]) == [0, 0xA700]
    with ward.running(**room):
        settle(ward)
        assert send(ward.port, [image(2)]) == [0]
        settle(ward)
        assert send(ward.port, [image(1)]) == [0]
        settle(ward)
    assert (len(ward.held()), len(ward.reports())) == (1, 2)


def test_old_images_are_erased_and_one_never_delivered_can_be_sent_again(ward):
    with ward.running():
        send(ward.port, [image(1)])
        settle(ward)
        ward.archive.status = 0xA700
        send(ward.port, [image(2)])
        wait_for(lambda: backlog(ward) == (0, 2))
    assert [each.expire(1) for each in spools_of(ward.home)] == [0]
    assert ([each.expire(0) for each in spools_of(ward.home)], ward.held()) == ([2], [])
    ward.archive.status = 0
    with ward.running():
        send(ward.port, [image(1), image(2)])
        settle(ward)
    assert [each.PatientID for each in ward.reports()] == ["MRN-1", "MRN-2"]


def test_a_withdrawal_erases_images_and_results_and_later_ones_are_dropped(ward):
    ward.archive.status = 0xA700
    with ward.running():
        send(ward.port, [image(1), image(2)])
        wait_for(lambda: backlog(ward) == (0, 4))
        assert withdraw(ward.home, "MRN-1").cached_images == 1
        assert send(ward.port, [image(1, 2)]) == [0]
        ward.archive.status = 0
        settle(ward)
    assert [each.PatientID for each in ward.reports()] == ["MRN-2"]
    left = b"".join(path.read_bytes() for path in ward.home.pacs.rglob("*") if path.is_file())
    assert b"MRN-1" not in left and image(1).StudyInstanceUID.encode() not in left


def test_received_images_feed_the_drift_report_and_its_verdict_can_be_shared(ward, monkeypatch):
    monkeypatch.setattr(monitoring, "PATIENTS_NEEDED", 3)
    now = datetime.now(UTC)

    def checks_after(days):
        for each in spools_of(ward.home):
            monitoring.report_if_due(ward.home, ward.study, each, now + timedelta(days), silent)
        return [json.loads(p.read_text())["patients"] for p in ward.study.drift.glob("looks/*")]

    with ward.running():
        for exams, days, patients in (((1, 2), 0, []), ((3,), 0, [3]), ((4, 5, 6, 7), 1, [3])):
            send(ward.port, [image(exam) for exam in exams])
            settle(ward)
            assert checks_after(days) == patients
        assert sorted(checks_after(8)) == [3, 4]
        wait_for(lambda: "fedward_pacs_drift{" in ward.metrics())

    shared = []
    ward.home.policy_file.write_text(Policy(share_drift_verdict=True).as_yaml())
    schedule = ScheduledDrift(ward.home, None, SimpleNamespace(share=shared.append), None)
    schedule.tick(now), schedule.tick(now)
    assert [each.verdict for each in shared] == [ward.study.last_drift_check().verdict]


def test_a_second_service_under_the_same_title_is_refused(ward, model):
    with ward.running():
        settings = SimpleNamespace(title="FEDWARD", tls=None)
        second = service.PacsService(ward.home, model, ward.study.manifest(), settings, None)
        with pytest.raises(FedwardError, match="Another fedward process"):
            second.run()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_with_tls_both_sides_show_a_certificate(ward, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -days 2 -subj /CN=test -addext"
    names = f"subjectAltName=IP:{LOOPBACK}"
    subprocess.run([*request.split(), names, "-keyout", key, "-out", certificate], check=True)
    anonymous, known = (ssl.create_default_context(cafile=certificate) for _ in range(2))
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    serving.verify_mode = ssl.CERT_REQUIRED
    for context in (known, serving):
        context.load_cert_chain(certificate, key)
    ward.archive.stop()
    ward.archive = Archive(tls=serving).start()
    with ward.running(tls=TlsFiles(certificate, key, certificate)), ExitStack() as stack:
        stack.enter_context(socket.create_connection((LOOPBACK, ward.port)))  # It stays silent.
        for tls, status in (((known, LOOPBACK), 0), ((anonymous, LOOPBACK), None), (None, None)):
            assert send(ward.port, [image(1)], tls=tls) == [status]
        settle(ward)
        assert 'certificate="dicom"' in ward.metrics()
    assert len(ward.reports()) == 1


@pytest.mark.parametrize(
    ("parse", "text", "words"),
    [
        (Destination.parse, "pacs:104", "names no AE title"),
        (Destination.parse, "PACS@pacs", "not an address"),
        (Destination.parse, "A-TITLE-THAT-IS-TOO-LONG@pacs:104", "not an AE title"),
        (Caller.parse, "PACS@pacs.example", "not an IP address"),
        (Caller.parse, " ", "not an AE title"),
        (lambda text: address_of(text, "--listen"), ":11112", "not an address"),
    ],
)
def test_a_wrong_option_is_named(parse, text, words):
    with pytest.raises(InputError, match=words):
        parse(text)
