from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from fedward_core.errors import FedwardError
from fedward_core.protocol.identity import Identity
from fedward_core.protocol.ledger import Ledger, read_ledger
from fedward_core.protocol.messages import Joined, Refusal
from fedward_core.transport.packet import Packet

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


def test_no_byte_of_a_ledger_can_change_without_its_line_being_named(open_ledger, tmp_path):
    """Opening verifies the last signature alone, which must vouch for all the rest."""
    with open_ledger("b") as peer, open_ledger() as ledger:
        peer.append(BODY)
        ledger.append(BODY)
        ledger.receive(peer.send(BODY), Identity.at(tmp_path / "b.pem").public_key)
        ledger.append(BODY)
    whole = (tmp_path / "a").read_bytes()
    for place in range(0, len(whole) - 1, 7):
        other = b"1" if whole[place] == ord("0") else b"0"
        (tmp_path / "a").write_bytes(whole[:place] + other + whole[place + 1 :])
        line = whole.count(b"\n", 0, place) + 1
        with pytest.raises(FedwardError, match=f"Line {line} "):
            open_ledger()


def test_a_chain_signed_by_another_does_not_open(open_ledger, tmp_path):
    with open_ledger("b") as other:
        other.append(BODY)
        other.append(BODY)
    (tmp_path / "b").rename(tmp_path / "a")
    with pytest.raises(FedwardError, match=r"Line 1 .* not what its author signed"):
        open_ledger()


def test_entries_are_found_by_what_they_mention_in_a_ledger_that_is_whole(open_ledger, tmp_path):
    with open_ledger() as ledger:
        entries = [ledger.append(Joined(charter=digit * 64)) for digit in "1213"]
        assert ledger.mentioning(b"1" * 64, b"3" * 64) == [entries[0], *entries[2:]]
        # An entry must not be able to drop out of a study's history by being changed.
        (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes().replace(b"1" * 64, b"2" * 64, 1))
        with pytest.raises(FedwardError, match="Line 1 "):
            ledger.mentioning(b"1" * 64)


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
