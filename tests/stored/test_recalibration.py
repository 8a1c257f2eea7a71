"""A release of protocol 1 is recalibrated under the present protocol, by the sites that made it."""

from contextlib import ExitStack, closing, suppress

from fedward_client.home import SiteHome
from fedward_client.runtime.router import MessageRouter
from fedward_client.runtime.study_work import StudyWork
from fedward_core.errors import FedwardError
from fedward_core.study.charter import Charter
from fedward_core.study.release import read_release
from fedward_server.home import CoordinatorHome
from tests.client.data.made import save, speckle
from tests.support.run_study import run_study

SITES = ("north", "east", "south")


def test_new_patients_recalibrate_a_stored_model(command, copy_of, stored, tmp_path):
    hub, old = CoordinatorHome(copy_of("coordinator")), read_release(stored / "releases/frozen")
    homes = {name: SiteHome(copy_of(f"sites/{name}")) for name in SITES}
    digest = command("study", "recalibrate", "frozen", "--home", hub.path)["charter"]
    charter = Charter.load(hub.study(digest).charter)
    with ExitStack() as stack:
        sites = {
            n: stack.enter_context(closing(MessageRouter(h, StudyWork))) for n, h in homes.items()
        }

        def run():
            def exchange(packets, needed):
                return iter([(name, sites[name].gate.answer(p)) for name, p in packets.items()])

            run_study(hub, charter, exchange, tmp_path / "release")

        with suppress(FedwardError):  # The offer reaches the sites, which have yet to approve.
            run()
        for number, (name, home) in enumerate(homes.items()):
            for seed in range(100 * number, 100 * number + 16):
                (folder := tmp_path / name / old.study.classes[seed % 2]).mkdir(
                    parents=True, exist_ok=True
                )
                save(folder / f"{seed}.png", speckle(seed))
            command(
                "site", "approve", "--hash", digest, "--data", tmp_path / name, "--home", home.path
            )
        run()
    new = read_release(tmp_path / "release").manifest
    assert (old.manifest.charter.protocol, new.charter.protocol) == (1, 2)
    assert new.weights == old.manifest.weights and new.calibration != old.manifest.calibration
    assert command("audit", hub.path, "--against", homes["north"].path)["ok"]
