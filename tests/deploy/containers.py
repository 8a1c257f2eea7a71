"""Runs deploy/README.md as it is written: a coordinator and three sites, each in a container.

    python -m tests.deploy.containers [--build "podman build --layers"]

It needs `docker compose` and an engine, so it is no part of the test suite.
"""

import argparse
import json
import os
import pty
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from fedward.demo.breast_sites import HOSPITALS, write_patients

ROOT = Path(__file__).resolve().parents[2]
GUIDE = (ROOT / "deploy" / "README.md").read_text()
PATIENCE = 900
STUDY = """name: containers
modality: breast-ultrasound
classes: [normal, benign, malignant]
model: test_resnet
pretrained: false
image_size: 32
rounds: 2
"""


def commands_under(heading):
    return GUIDE.split(f"# {heading}\n")[1].split("```sh\n")[1].split("```")[0].splitlines()


def run(command, folder, **options):
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        **{"stdin": subprocess.DEVNULL} | options,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done


def follow(heading, folder, words=None, answer=None):
    """Run the commands under a heading, with `words` put in place of the guide's examples."""
    said = ""
    for command in commands_under(heading):
        for example, word in (words or {}).items():
            command = command.replace(example, str(word))
        print(f"{folder.name}$ {command}", flush=True)
        if answer:
            said += at_a_terminal(command, folder, answer)
        else:
            done = run(command, folder)
            said += done.stdout + done.stderr
    return said


def at_a_terminal(command, folder, answer):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, shell=True, cwd=folder, **streams) as process:
        os.close(theirs)
        said = ""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                said += chunk.decode(errors="replace")
                if said.rstrip().endswith("[y/N]:"):
                    os.write(ours, f"{answer}\n".encode())
    os.close(ours)
    assert process.returncode == 0, said
    return said


def inspect(folder):
    container = run("docker compose ps --quiet", folder).stdout.strip()
    return json.loads(run(f"docker inspect {container}", folder).stdout)[0]


def is_healthy(folder):
    """The container's own health command. Podman schedules it only under systemd."""
    container = inspect(folder)
    command = ["docker", "exec", container["Id"], *container["Config"]["Healthcheck"]["Test"][1:]]
    return subprocess.run(command, capture_output=True).returncode == 0


def wait_until(condition, what):
    started = time.monotonic()
    while not condition():
        assert time.monotonic() - started < PATIENCE, f"gave up waiting until {what}"
        time.sleep(1)
    print(f"  {what} after {time.monotonic() - started:.0f} s", flush=True)


def require_confined(folder, service):
    inside = f"docker compose exec -T {service}"
    status = run(f"{inside} cat /proc/1/status", folder).stdout
    for line in (r"Uid:\s+10001\s", r"CapBnd:\s+0{16}", r"NoNewPrivs:\s+1"):
        assert re.search(line, status), status
    mounts = [
        line.split() for line in run(f"{inside} cat /proc/mounts", folder).stdout.splitlines()
    ]
    read_only = {mount[1] for mount in mounts if mount[3].startswith("ro")}
    assert {"/", "/data" if service == "site" else "/studies"} <= read_only, read_only


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def walk_through(scratch, cleanup):
    def party(kind, name, settings):
        folder = Path(shutil.copytree(ROOT / "deploy" / kind, scratch / name))
        (folder / ".env").write_text(f"COMPOSE_PROJECT_NAME={scratch.name}-{name}\n{settings}\n")
        down = ["docker", "compose", "down", "--volumes"]
        cleanup.callback(subprocess.run, down, cwd=folder, capture_output=True)
        return folder

    address, page = f"127.0.0.1:{free_port()}", free_port()
    hub = party("coordinator", "coordinator", f"LISTEN={address}\nSTATUS_PORT={page}")
    follow("Coordinator: start", hub, {"coordinator.example.org:8443": address})
    wait_until(lambda: is_healthy(hub), "the coordinator is healthy")
    require_confined(hub, "coordinator")

    sites = {name: party("site", name, "NETWORK=host\nOMP_NUM_THREADS=1") for name in HOSPITALS}
    for name, site in sites.items():
        write_patients(data := scratch / "exports" / name, HOSPITALS[name], 60)
        words = {"north": name, "/srv/export": data}
        follow("Coordinator: invite", hub, words)
        shutil.copy(hub / f"{name}.invitation.json", site)
        said = follow("Hospital: join", site, words)
        assert not is_healthy(site), "healthy before it was admitted"
        shutil.copy(site / f"{name}.request.json", hub)
        words["FINGERPRINT"] = re.search(r"This site +([0-9a-f-]{39})", said)[1]
        follow("Coordinator: admit", hub, words)
        wait_until(lambda site=site: is_healthy(site), f"{name} is healthy")
        print(follow("Hospital: check", site))
        require_confined(site, "site")

    (hub / "studies" / "study.yaml").write_text(STUDY)
    follow("Coordinator: launch", hub)
    for name, site in sites.items():
        status = "docker compose exec -T site fedward site status"
        wait_until(lambda s=site, c=status: "waiting" in run(c, s).stdout, f"{name} has the offer")
        said = follow("Hospital: approve", site, answer="y")
    print(said)
    print(follow("Coordinator: finish", hub))
    assert list((hub / "release").glob("*.safetensors"))
    assert b"containers" in build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{page}").read()
    for site in sites.values():
        follow("Hospital: audit", site)

    follow("Bill of materials", ROOT, {"sbom.json": scratch / "sbom.json"})
    parts = {part["name"] for part in json.loads((scratch / "sbom.json").read_text())["components"]}
    assert {"fedward", "flwr", "torch", "libc6"} <= parts

    site = sites["north"]
    (scratch / "exports" / "north").chmod(0o700)
    doctor = subprocess.getoutput(f"cd {site} && docker compose run --rm -T site doctor </dev/null")
    assert "/data cannot be read: Permission denied" in doctor, doctor
    follow("Coordinator: start", hub, {"coordinator.example.org:8443": address})
    run("docker compose restart", site)
    wait_until(lambda: is_healthy(site), "north is healthy after a restart")
    run("docker compose run --rm coordinator federation revoke north", hub)
    wait_until(lambda: not is_healthy(site), "north is unhealthy once revoked")
    assert inspect(site)["State"]["Running"]
    assert is_healthy(sites["east"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", default="docker build", help="the command that builds an image")
    build = parser.parse_args().build
    started = time.monotonic()
    (command,) = commands_under("Build the image")
    subprocess.run(shlex.split(command.replace("docker build", build)), cwd=ROOT, check=True)
    built = time.monotonic()
    with ExitStack() as cleanup:
        scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fedward"))
        walk_through(Path(scratch), cleanup)
    print(f"Passed: {built - started:.0f} s to build, {time.monotonic() - built:.0f} s to run.")


if __name__ == "__main__":
    main()
