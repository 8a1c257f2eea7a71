"""A restored backup, or a second copy of a home, over TLS."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

from fedward_client.consent.overlap import Disclosure
from fedward_client.data.withdrawn import read_withdrawn
from fedward_client.home import SiteHome
from fedward_client.protocol.home_summary import summary_of
from fedward_client.runtime.overview import read_status
from fedward_client.runtime.service import run_site
from fedward_server.studies.pruning import prune
from fedward_server.studies.store import Phase
from fedward_strategies.audit.results import Check
from tests.end_to_end.site.ward import Ward
from tests.support.in_process import STUDY
from tests.support.served import points, wait_for


def finish(served, name):
    study = served.launch(STUDY.model_copy(update={"name": name, "rounds": 1}))
    assert served.ended(study).phase == Phase.COMPLETE


def link_fault(home):
    return read_status(home).link_fault or ""


def test_a_restored_backup_takes_no_part_until_it_has_every_withdrawal(served, command, tmp_path):
    ward = Ward(served, command, tmp_path / "export")
    home = ward.home
    assert ward.approve(ward.offer()).code == 0
    backup = shutil.copytree(home.path, tmp_path / "backup")
    assert ward.site("recover").code == 2

    ward.site("withdraw", "MRN-3")
    ward.site("withdraw", "MRN-99", "--unseen")
    private = {"study": "private", "sites": {}, "marks": set(), "data": "0" * 64, "epsilon": 2}
    Disclosure(charter="1" * 64, **private).remember(home)
    served.serve()
    served.start("abc")
    finish(served, "lost")
    served.end("a", "coordinator")
    shutil.rmtree(home.path)
    shutil.copytree(backup, home.path)
    # An entry that is made offline takes the number of one that the lost home sent.
    assert ward.approve(ward.offer(name="offline")).code == 0
    before = home.ledger.read_bytes()
    served.serve()
    served.start("a")
    wait_for(lambda: "ledger and withdrawals" in link_fault(home))
    assert home.ledger.read_bytes() == before

    said = ward.site("recover")
    assert (said.code, "had withdrawn 2 patient ids" in said.err) == (2, True)
    assert read_withdrawn(home.withdrawn).ids == {"MRN-3"}
    ward.site("withdraw", "MRN-99", "--unseen")
    assert ward.site("recover", "--json").json["epsilon"] == summary_of(home).epsilon == 2
    finish(served, "later")
    served.end(*"abc")
    assert "restored from a backup" in served.audited("abc").verdicts[Check.WITNESSES - 1].detail
    assert len(prune(served.home, dry_run=True)) == 2


def test_a_second_copy_takes_no_part_and_a_moved_home_does(served, command, tmp_path):
    served.serve()
    served.start("abc")
    wait_for(lambda: read_status(served.site("a")).last_contact)
    copy = SiteHome(shutil.copytree(served.site("a").path, tmp_path / "copy" / "a"))
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(run_site, copy, served.address, points, stop)
        try:
            wait_for(lambda: "Another copy" in link_fault(copy))
            finish(served, "beside the copy")
            assert not copy.ledger.read_bytes()
            assert command("site", "withdraw", "MRN-1", "--unseen", "--home", copy.path).code == 0
            served.end("a")
            wait_for(lambda: "older than the one that last ran" in link_fault(copy))
        finally:
            stop.set()
    home = served.site("a").path
    shutil.copytree(home.rename(tmp_path / "old disk"), home)
    served.start("a")
    finish(served, "after the move")
    served.end(*"abc")
    served.audited("abc")
