import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from fedward_client.data.reading import decoder_pool, reader
from fedward_core.errors import FedwardError
from tests.client.data.made import STUDY, save, site, speckle


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that reach a decoder."""
    names = []

    def decode(job):
        names.append(job.path.rpartition("/")[2])
        return decoder_pool.decode(job)

    monkeypatch.setattr(reader, "decode", decode)
    monkeypatch.setattr(reader, "_SETTLED_SECONDS", -1)
    return names


def pixel_files(cache):
    return sorted(cache.glob("*/*"))


def test_unchanged_files_are_not_even_opened_again(folder, load, decoded, monkeypatch):
    (site(folder, None) / "cut.png").write_bytes((folder / "a.png").read_bytes()[:200])
    first = load(folder)
    monkeypatch.delattr(reader, "recognise")
    assert load(folder) == first
    assert sorted(decoded) == ["a.png", "b.png", "c.png", "cut.png"]


def test_moved_files_are_not_decoded_again(folder, tmp_path, load, decoded):
    first = load(site(folder, None))
    assert load(shutil.copytree(folder, tmp_path / "moved")).examples == first.examples
    assert len(decoded) == 3


def test_a_change_is_noticed_though_size_and_date_are_the_same(folder, load, decoded):
    path = save(folder / "a.bmp", speckle(0))
    before, status = load(folder).pixels(0), path.stat()
    save(path, speckle(1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert not np.array_equal(load(folder).pixels(0), before)


def test_a_file_replaced_while_it_waits_is_not_remembered_as_the_old_one(folder, load, monkeypatch):
    def replace_then_decode(job):
        save(folder / "a.png", speckle(1))
        return decoder_pool.decode(job)

    site(folder, None, ["a.png"])
    with monkeypatch.context() as patch, pytest.raises(FedwardError, match="changed while"):
        patch.setattr(reader, "decode", replace_then_decode)
        load(folder)
    assert np.array_equal(load(site(folder, None, ["a.png"])).pixels(0)[0, 12:84, :, 0], speckle(0))


def test_another_image_size_is_prepared_afresh(folder, load):
    load(site(folder, None))
    smaller = load(folder, STUDY.model_copy(update={"image_size": 32}))
    assert smaller.pixels(0).shape == (1, 32, 32, 3)


def test_only_the_owner_can_read_the_cache(folder, cache, load):
    cache.mkdir(mode=0o755)
    load(site(folder, None))
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [cache, *cache.rglob("*")])


def test_damaged_pixels_are_never_served_and_the_next_run_mends_them(folder, cache, load):
    dataset = load(site(folder, None, ["a.png"]))
    sound = dataset.pixels(0)
    (path,) = pixel_files(cache)
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(FedwardError, match="missing or damaged"):
        dataset.pixels(0)
    assert np.array_equal(load(folder).pixels(0), sound)


def test_a_damaged_index_names_the_remedy(folder, cache, load):
    load(site(folder, None))
    (cache / "index.sqlite").write_bytes(b"rubbish" * 1000)
    with pytest.raises(FedwardError, match="Delete the cache folder"):
        load(folder)


def test_pixels_of_a_removed_file_leave_the_cache_in_time(folder, cache, load):
    load(site(folder, None))
    (folder / "a.png").unlink()
    with closing(sqlite3.connect(cache / "index.sqlite")) as index, index:
        index.execute("UPDATE readings SET day = day - 31")
    dataset = load(folder)
    assert {path.name for path in pixel_files(cache)} == {e.picture.key for e in dataset.examples}
    assert len(pixel_files(cache)) == 2


def test_a_worker_that_has_died_costs_no_file(folder, load):
    load(site(folder, None, ["a.png"]))
    for _ in range(decoder_pool._idle.qsize()):
        worker = decoder_pool._idle.get()
        worker.process.send_signal(signal.SIGSEGV)
        decoder_pool._idle.put(worker)
    assert len(load(site(folder, None)).examples) == 3


def test_two_processes_fill_one_cache_at_once_without_torch(folder, cache, load, decoded):
    site(folder, None, [f"{number}.png" for number in range(40)])
    script = f"""
import sys
from pathlib import Path
from fedward_client.data.load import load_site
from fedward_core.study.config import Study
study = Study.model_validate_json({STUDY.model_dump_json()!r})
dataset = load_site(Path(sys.argv[1]), study, Path(sys.argv[2]))
assert len([dataset.pixels(index) for index in range(40)]) == 40
assert not {{"torch", "flwr"}} & sys.modules.keys()
"""
    runs = [subprocess.Popen([sys.executable, "-c", script, folder, cache]) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(load(folder).examples) == 40
    assert not decoded
