"""Prints a CycloneDX bill of the Python and Debian packages that are installed where it runs.

docker run --rm -i --network none --entrypoint python fedward - < deploy/sbom.py > sbom.json
"""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from importlib import metadata
from urllib.parse import quote

Component = dict[str, object]


def component(kind: str, name: str, version: str, licence: str | None = None) -> Component:
    purl = f"pkg:{kind}/{quote(name)}@{quote(version)}"
    licences = {"licenses": [{"license": {"name": licence}}]} if licence else {}
    return {"type": "library", "name": name, "version": version, "purl": purl, **licences}


def python_packages() -> Iterator[Component]:
    for package in metadata.distributions():
        about = package.metadata
        classes = (c for c in about.get_all("Classifier", []) if c.startswith("License :: "))
        licence = (
            about.get("License-Expression")
            or ", ".join(each.rpartition(" :: ")[2] for each in classes)
            or about.get("License", "").strip().partition("\n")[0]
        )
        name = re.sub(r"[-_.]+", "-", package.name).lower()
        yield component("pypi", name, package.version, licence)


def debian_packages() -> Iterator[Component]:
    if shutil.which("dpkg-query"):
        listing = ["dpkg-query", "--show", "--showformat", "${Package} ${Version}\n"]
        for line in subprocess.check_output(listing, text=True).splitlines():
            name, _, version = line.partition(" ")
            yield component("deb/debian", name, version)


if __name__ == "__main__":
    found = {str(each["purl"]): each for each in (*python_packages(), *debian_packages())}
    bill = {"bomFormat": "CycloneDX", "specVersion": "1.5", "version": 1}
    print(json.dumps(bill | {"components": [found[purl] for purl in sorted(found)]}, indent=1))
