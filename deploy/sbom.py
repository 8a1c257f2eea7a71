"""Prints a CycloneDX bill of the packages installed where it runs, and the libraries in them.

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

BUNDLED = re.compile(r"[^/]+\.libs/lib(?P<name>.+?)-[0-9a-f]{8}.*\.so\.?(?P<version>[0-9.]*)")
"""Where auditwheel puts the shared libraries that a wheel brings with it."""
FFMPEG = ("avcodec", "avdevice", "avfilter", "avformat", "avutil", "swresample", "swscale")
COPYLEFT = {
    **dict.fromkeys(("x264", "x265"), "GPL-2.0-or-later"),
    # It calls itself LGPL, but is linked with those two, which FFmpeg's LICENSE.md makes GPL.
    **dict.fromkeys(FFMPEG, "GPL-3.0-or-later as linked with x264 and x265"),
    **dict.fromkeys(("gmp", "nettle", "hogweed", "unistring"), "LGPL-3.0-or-later"),
    **dict.fromkeys(("gnutls", "asound", "quadmath"), "LGPL-2.1-or-later"),
    **dict.fromkeys(("gfortran", "gomp"), "GPL-3.0-or-later WITH GCC-exception-3.1"),
}
"""A wheel's metadata says nothing of these. The other bundled libraries get no licence here."""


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
        yield from bundled_libraries(name, package)


def bundled_libraries(wheel: str, package: metadata.Distribution) -> Iterator[Component]:
    """The version is the one in the file's name, which is that of the library's interface."""
    for file in package.files or ():
        if found := BUNDLED.fullmatch(file.as_posix()):
            name, version = found["name"], found["version"] or "0"
            library = component(f"generic/{wheel}", f"lib{name}", version, COPYLEFT.get(name))
            yield library | {"description": f"Bundled in the wheel {wheel}, as {file.name}"}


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
