import os
import shutil
import socket
import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from flwr.supernode import node_auth_http_interceptor

from fedward_client.policy import Policy
from fedward_client.runtime.doctor import examine
from fedward_client.runtime.overview import ill_health, read_status
from fedward_client.training import device
from fedward_client.transport import https
from fedward_server.federation import certificates, enrolment
from tests.end_to_end.site.proxy import NAME, connect_proxy, inspecting
from tests.support.enrolled import request_from, snapshot
from tests.support.served import free_port, wait_for


def faults(home, *folders):
    found = examine(home, folders)
    return {each.check: f"{each.cause} {each.remedy}" for each in found if each.result != "ok"}


def point_at(home, address):
    home.member().model_copy(update={"address": address}).save(home.membership)
    return home


def is_healthy(home):
    return ill_health(read_status(home)) is None


def test_a_sound_site_passes_and_nothing_is_changed(served, command):
    served.serve()
    home = served.site("a")
    before = snapshot(home.path)
    said = command("site", "doctor", "--home", home.path, "--data", served.home.tls, "--json")
    assert (said.code, said.json["ok"]) == (0, True)
    made = {each["check"] for each in said.json["checks"]}
    assert made == {"keys", "policy", "disk", "data", "gpu", "coordinator", "clock", "certificate"}
    assert snapshot(home.path) == before
    assert not is_healthy(home)
    assert served.presence("a") == served.presence("b")


def test_a_wrong_port_and_a_wrong_name_in_the_address(served, monkeypatch, command):
    home = point_at(served.site("a"), f"127.0.0.1:{free_port()}")
    assert "Nothing listens" in faults(home)["coordinator"]
    assert command("site", "doctor", "--home", home.path).code == 1

    def unknown(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    monkeypatch.setenv("no_proxy", "*")
    assert "not found in DNS" in faults(point_at(home, f"{NAME}:443"))["coordinator"]


def test_a_certificate_for_another_name(served):
    served.serve()
    home = point_at(served.site("a"), f"localhost:{served.port}")
    assert "add this name" in faults(home)["coordinator"]


def test_an_expired_certificate_makes_a_running_site_unhealthy(served, monkeypatch, command):
    home = served.site("a")
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "CERTIFICATE_LIFE", timedelta(hours=1))
        enrolment.renew_certificate(served.home)
        served.serve()
        served.start("a")
        assert "expired" in faults(home)["coordinator"]
        wait_for(lambda: read_status(home).link_fault)
        said = command("site", "health", "--home", home.path)
        assert (said.code, "expired" in said.out) == (1, True)
    enrolment.renew_certificate(served.home)
    wait_for(lambda: command("site", "health", "--home", home.path).code == 0)


def test_health_lapses_without_contact(served):
    served.serve()
    served.start("a")
    wait_for(lambda: is_healthy(served.site("a")))
    status = read_status(served.site("a"))
    stale = status.model_copy(update={"last_contact": status.last_contact - timedelta(seconds=61)})
    assert "last contact" in ill_health(stale).cause


def test_a_certificate_near_its_end_is_a_warning(served, monkeypatch, command, caplog):
    monkeypatch.setattr(certificates, "CERTIFICATE_LIFE", timedelta(days=20))
    enrolment.renew_certificate(served.home)
    served.serve()
    said = command("site", "doctor", "--home", served.site("a").path)
    assert (said.code, "warning certificate" in said.out) == (0, True)
    assert any(r.name == https.__name__ and "valid only until" in r.message for r in caplog.records)
    assert "federation renew" in command("federation", "list", "--home", served.home.path).err


def test_a_clock_30_seconds_fast(served, monkeypatch):
    now = node_auth_http_interceptor.now
    monkeypatch.setattr(node_auth_http_interceptor, "now", lambda: now() + timedelta(seconds=30))
    monkeypatch.setattr(https, "time", SimpleNamespace(time=lambda: time.time() + 30))
    served.serve()
    found = faults(served.site("a"))
    assert list(found) == ["clock"]
    assert "s ahead of the coordinator's. Set both clocks by NTP" in found["clock"]


def test_a_key_not_yet_admitted_differs_from_a_revoked_one(served):
    served.serve()
    assert "ask them to admit it" in faults(request_from(served.home, "d")[0])["coordinator"]
    enrolment.revoke(served.home, "a")
    assert "has revoked" in wait_for(lambda: faults(served.site("a")))["coordinator"]
    assert not faults(served.site("b"))


def test_a_missing_mount_and_an_empty_one(served, tmp_path):
    assert "cannot be read: No such file" in faults(served.site("a"), tmp_path / "mount")["data"]
    (tmp_path / "mount").mkdir()
    assert "is empty" in faults(served.site("a"), tmp_path / "mount")["data"]


@pytest.mark.parametrize("moved", ["scan.dcm.part", "incoming"])
def test_an_export_that_is_being_written_is_no_fault(served, tmp_path, monkeypatch, moved):
    mount = tmp_path / "mount"
    (mount / "incoming").mkdir(parents=True)
    (mount / "scan.dcm.part").touch()
    walk, is_file = os.walk, Path.is_file

    def walk_then_move(*arguments, **options):
        for listed in walk(*arguments, **options):
            if moved == "incoming" and (mount / moved).exists():
                (mount / moved).rename(mount / "done")
            yield listed

    def look_then_move(path):
        found = is_file(path)
        if path == mount / moved:
            path.rename(mount / "done")
        return found

    monkeypatch.setattr(os, "walk", walk_then_move)
    monkeypatch.setattr(Path, "is_file", look_then_move)
    assert "data" not in faults(served.site("a"), mount)
    assert (mount / "done").exists()


@pytest.mark.skipif(
    os.geteuid() == 0, reason="root reads anything; tests/deploy/containers.py has this"
)
def test_a_mount_that_this_user_may_not_read(served, tmp_path):
    (tmp_path / "mount").mkdir()
    (tmp_path / "mount" / "scan.dcm").touch(0)
    assert "Permission denied" in faults(served.site("a"), tmp_path / "mount")["data"]


def test_every_local_fault_is_told_at_once(served, monkeypatch):
    home = served.site("a")
    home.node_key.chmod(0o644)
    home.policy_file.write_text(Policy(device="cuda").as_yaml())
    monkeypatch.setattr(device, "gpu_fault", lambda: "PyTorch finds no CUDA device.")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    found = faults(home)
    assert "chmod 600" in found["keys"]
    assert "is full" in found["disk"]
    assert "GPU is missing" in found["gpu"]
    home.policy_file.write_text("min_cohort: 3\nmin_patient: 5\n")
    assert "line 2: unknown key 'min_patient'. Did you mean" in faults(home)["policy"]


@pytest.mark.parametrize("inspects", [False, True])
def test_a_study_goes_through_a_proxy_while_the_doctor_calls(
    served, tmp_path, monkeypatch, inspects
):
    enrolment.renew_certificate(served.home, other_hosts=[NAME])
    served.serve()
    home = point_at(served.site("a"), f"{NAME}:443")
    hospital = certificates.ensure_tls(tmp_path / "hospital", [NAME])
    tls = inspecting(hospital, home.authority) if inspects else None
    monkeypatch.setenv("no_proxy", "")
    with connect_proxy(served.port, tls) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        if inspects:
            assert "FEDWARD_PROXY_CA" in faults(home)["coordinator"]
            monkeypatch.setenv("FEDWARD_PROXY_CA", str(hospital.authority))
        served.start("a", address=home.address())
        served.start("bc")
        order = served.launch()

        def has_ended_without_fault():
            assert faults(home) == {}
            return served.view(order).phase.has_ended

        wait_for(has_ended_without_fault)
        assert (faults(home), served.view(order).phase) == ({}, "complete")
        served.end("a")
    assert set(proxy.targets) == {f"{NAME}:443"}
    assert (b"/v1/fleet/push-messages" in proxy.seen) == inspects
    served.audited("abc")
    # Every step took one attempt, so no call of the doctor's cost the site a message.
    assert b'"attempt":2' not in home.ledger.read_bytes()
    assert "The proxy in HTTPS_PROXY" in faults(home)["coordinator"]
