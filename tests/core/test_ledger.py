from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from fedward_core.errors import FedwardError
from fedward_core.identity import Identity
from fedward_core.ledger import Ledger, read_ledger
from fedward_core.messages import Joined, Refusal
from fedward_core.packet import Packet

BODY = Joined(charter="0" * 64)


@pytest.fixture
def open_ledger(tmp_path):
    def open_(name="a", **options):
        return closing(Ledger(tmp_path / name, Identity.at(tmp_path / f"{name}.pem"), **options))

    return open_


def test_a_message_is_on_disk_before_it_can_be_sent(open_ledger, tmp_path):
    with open_ledger() as ledger:
        assert ledger.send(BODY).header + b"\n" == (tmp_path / "a").read_bytes()


def test_a_line_torn_by_a_crash_is_dropped_and_the_chain_goes_on(open_ledger, tmp_path):
    with open_ledger() as ledger:
        first = ledger.append(BODY)
    with (tmp_path / "a").open("ab") as file:
        file.write(b'{"entry":{"auth')
    with open_ledger() as ledger:
        second = ledger.append(BODY)
    assert list(read_ledger(tmp_path / "a")) == [first, second]
    assert second.entry.previous == first.digest()


def test_a_ledger_with_a_line_removed_does_not_open(open_ledger, tmp_path):
    with open_ledger() as ledger:
        lines = [ledger.send(BODY).header + b"\n" for _ in range(3)]
    (tmp_path / "a").write_bytes(lines[0] + lines[2])
    with pytest.raises(FedwardError, match="Line 2"):
        open_ledger()
    assert (tmp_path / "a").read_bytes() == lines[0] + lines[2]


def test_a_home_serves_one_process_at_a_time(open_ledger):
    with open_ledger(sole=True), pytest.raises(FedwardError, match="Another fedward process"):
        open_ledger(sole=True)


def test_writers_that_share_a_ledger_keep_one_chain(open_ledger, tmp_path):
    with open_ledger(sole=True) as site, open_ledger() as command, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda ledger: ledger.append(BODY), [site, command] * 20))
    assert len(list(read_ledger(tmp_path / "a"))) == 40


def test_only_the_senders_own_unaltered_packet_is_received(open_ledger, tmp_path):
    with open_ledger("a") as sender, open_ledger("b") as receiver:
        packet = sender.send(BODY, b"payload")
        key, other_key = (Identity.at(tmp_path / f"{name}.pem").public_key for name in "ab")
        for changed, claimed in [
            (packet, other_key),
            (Packet(packet.header, b"paylaod"), key),
            (Packet(packet.header), key),
            (Packet(packet.header.replace(b'"number":0', b'"number":1'), b"payload"), key),
        ]:
            with pytest.raises(Refusal):
                receiver.receive(changed, claimed)
        assert receiver.receive(packet, key).body == BODY
    assert len(list(read_ledger(tmp_path / "b"))) == 1
