"""The peers' own environment, so that their dependencies and fedward's never meet."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

REQUIREMENTS = ("nvflare==2.9.0", "flwr==1.42.0")
TELEMETRY_OFF = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "HF_HUB_OFFLINE": "1",
}


def installed(folder: Path) -> Path:
    """The folder of the environment's programs. The first call installs them."""
    programs, stamp = folder / "bin", folder / "requirements.txt"
    if not (stamp.exists() and tuple(stamp.read_text().split()) == REQUIREMENTS):
        print(f"Installing {' and '.join(REQUIREMENTS)} in {folder}.", file=sys.stderr)
        venv.create(folder, with_pip=True, symlinks=True)
        _borrowed(folder).unlink(missing_ok=True)
        command = [programs / "python", "-m", "pip", "install", "--quiet", *REQUIREMENTS]
        subprocess.run(command, env=environment(programs), stdout=sys.stderr, check=True)
        stamp.write_text("\n".join(REQUIREMENTS))
    # Last on its path: both sides run the same PyTorch and timm, which are downloaded once.
    _borrowed(folder).write_text(sysconfig.get_path("purelib"))
    return programs


def environment(programs: Path) -> dict[str, str]:
    """The variables for a peer's process."""
    path = os.pathsep.join([str(programs), os.environ["PATH"]])
    return os.environ | TELEMETRY_OFF | {"PATH": path, "no_proxy": "127.0.0.1,localhost"}


def _borrowed(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", vars={"base": str(folder)})) / "borrowed.pth"
