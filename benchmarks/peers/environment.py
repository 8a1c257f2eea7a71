"""The peers' own environment, so that their dependencies and fedward's never meet."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.support.processes import peer_environment

REQUIREMENTS = ("nvflare==2.9.0", "flwr==1.42.0")
ON_OUR_PYTORCH = ("monai==1.6.1",)
"""Installed without its dependencies, which would be a second PyTorch."""


def installed(folder: Path) -> Path:
    """The folder of the environment's programs. The first call installs them."""
    programs, stamp = folder / "bin", folder / "requirements.txt"
    wanted = (*REQUIREMENTS, *ON_OUR_PYTORCH)
    if not (stamp.exists() and tuple(stamp.read_text().split()) == wanted):
        print(f"Installing {', '.join(wanted)} in {folder}.", file=sys.stderr)
        venv.create(folder, with_pip=True, symlinks=True)
        _borrowed(folder).unlink(missing_ok=True)
        for packages in (REQUIREMENTS, ("--no-deps", *ON_OUR_PYTORCH)):
            command = [programs / "python", "-m", "pip", "install", "--quiet", *packages]
            subprocess.run(command, env=peer_environment(programs), stdout=sys.stderr, check=True)
        stamp.write_text("\n".join(wanted))
    # Last on its path: both sides run the same PyTorch and timm, which are downloaded once.
    _borrowed(folder).write_text(sysconfig.get_path("purelib"))
    return programs


def _borrowed(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", vars={"base": str(folder)})) / "borrowed.pth"
