"""Orthanc forwards all that it gets to `fedward pacs`. What it then holds is saved in a folder.

    with_orthanc RELEASE HOME FOLDER EXAMINATIONS

Orthanc cannot be told to listen on loopback alone, so test_orthanc.py runs this in a network
namespace that has nothing else.
"""

import json
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx

ORTHANC = Path("/usr/sbin/Orthanc")
FORWARD_ALL = "function OnStoredInstance(id) SendToModality(id, 'fedward') end"
PATIENCE = 300


def main(release, home, folder, examinations):
    (folder / "forward.lua").write_text(FORWARD_ALL)
    settings = {
        "DicomAet": "ORTHANC",
        "DicomPort": 4242,
        "HttpPort": 8042,
        "StorageDirectory": str(folder / "orthanc"),
        "DicomModalities": {"fedward": ["FEDWARD", "127.0.0.1", 11112]},
        "LuaScripts": [str(folder / "forward.lua")],
        "DicomAssociationCloseDelay": 1,
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    options = "--listen 127.0.0.1:11112 --allow ORTHANC@127.0.0.1 --send-to ORTHANC@127.0.0.1:4242"
    service = [sys.executable, "-m", "fedward", "pacs", release, "--home", home, "--quiet", "3"]
    with ExitStack() as stack:
        started = []
        for command in ([ORTHANC, folder / "orthanc.json"], [*service, *options.split()]):
            started.append(stack.enter_context(subprocess.Popen(command)))
            stack.callback(started[-1].kill)
        rest = stack.enter_context(httpx.Client(base_url="http://127.0.0.1:8042", trust_env=False))

        def wait_until(condition):
            deadline = time.monotonic() + PATIENCE
            while not condition():
                assert time.monotonic() < deadline and all(each.poll() is None for each in started)
                time.sleep(0.3)

        def answers(title, port):
            echo = ["echoscu", "-aet", "ORTHANC", "-aec", title, "127.0.0.1", port]
            return subprocess.run(echo, capture_output=True).returncode == 0

        def reports():
            query = {"Level": "Series", "Query": {"Modality": "SR"}}
            return rest.post("/tools/find", json=query).json()

        def jobs():
            return [job["State"] for job in rest.get("/jobs?expand").json()]

        wait_until(lambda: answers("FEDWARD", "11112") and answers("ORTHANC", "4242"))
        for file in sorted(folder.glob("sent/*")):
            rest.post("/instances", content=file.read_bytes()).raise_for_status()
        wait_until(lambda: len(reports()) >= examinations)
        wait_until(lambda: set(jobs()) == {"Success"})
        started[1].send_signal(signal.SIGTERM)
        assert started[1].wait(PATIENCE) == 0
        (folder / "held").mkdir()
        for instance in rest.get("/instances").json():
            content = rest.get(f"/instances/{instance}/file").content
            (folder / "held" / f"{instance}.dcm").write_bytes(content)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), int(sys.argv[4]))
