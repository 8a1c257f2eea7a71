import csv
import os

import pytest

from fedward_core.files import write_atomic, write_csv


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    path = tmp_path / "checkpoint"
    write_atomic(path, b"good")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_atomic(path, b"half")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"good"]


def test_a_private_file_is_readable_by_its_owner_only(tmp_path):
    write_atomic(tmp_path / "key", b"secret", private=True)
    assert (tmp_path / "key").stat().st_mode & 0o777 == 0o600


def test_text_cannot_become_a_formula_but_numbers_keep_their_sign(tmp_path):
    write_csv(tmp_path / "table.csv", ["a", "b", "c"], [["=1+1", -2.5, 'é,"\n']])
    with (tmp_path / "table.csv").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file))[1] == ["'=1+1", "-2.5", 'é,"\n']
