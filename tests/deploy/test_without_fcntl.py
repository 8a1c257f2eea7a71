"""An auditor may well use Windows, whose Python has neither `fcntl` nor `resource`."""

import subprocess
import sys

WITHOUT = (
    "import sys; sys.modules.update(fcntl=None, resource=None); import fedward.cli as c; c.main()"
)


def test_the_audit_runs_and_a_command_that_locks_says_what_to_do(demo, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", WITHOUT, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert run("audit", demo / "coordinator").returncode == 0
    (study,) = (demo / "sites" / "north" / "studies").iterdir()
    refused = run("site", "use", study.name, "--home", demo / "sites" / "north")
    assert (refused.returncode, "under WSL" in refused.stderr) == (1, True)
