"""One headless Chromium for every test, driven through its DevTools pipe."""

import atexit
import base64
import itertools
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from functools import cache

import pytest

DESKTOP, PHONE = (1280, 800), (390, 844)
A4 = (680, 1009)
"""In CSS pixels, within the pages' margins of 15 mm."""
PATIENCE = 60

_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync", "extensions")
# What reaches past the page's edge, is cut off by a box, or spills out of its own. On a screen, a
# table may scroll by itself.
_OVERFLOWS = """(width, mayScroll) => [...document.body.querySelectorAll("*")].filter(each => {
    if (each.closest("svg") || !each.checkVisibility()) return false;
    if (mayScroll && each.parentElement.closest("table")) return false;
    if (each.getBoundingClientRect().right > width + 1) return true;
    if (mayScroll && each.matches("table")) return false;
    return each.clientWidth && each.scrollWidth > each.clientWidth + 1;
}).map(each => `<${each.localName}> ${each.textContent.trim().slice(0, 60)}`)"""


@cache
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not installed")
    started = Browser(program)
    atexit.register(started.close)
    return started


class Browser:
    """A browser with one tab, which can reach nothing but files and loopback."""

    def __init__(self, program):
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        options = [
            *("--headless", "--no-first-run", "--no-proxy-server", "--hide-scrollbars"),
            *(f"--disable-{feature}" for feature in _QUIET),
            *("--remote-debugging-pipe", f"--user-data-dir={self._profile.name}"),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ]
        # Chromium reads commands from descriptor 3 and answers on 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", program, *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._numbers, self._unread, self._session = itertools.count(1), b"", {}
        tab = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **tab)

    def open(self, page):
        """`page` is a path, or an address on loopback."""
        self.resize(DESKTOP)
        self.run("window.isEarlierPage = true")
        self._call("Page.navigate", url=page if isinstance(page, str) else page.as_uri())
        self.wait_for("!window.isEarlierPage && document.readyState == 'complete'")
        return self

    def resize(self, size, media="screen"):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **metrics)
        self._call("Emulation.setEmulatedMedia", media=media)

    def run(self, expression):
        answer = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait_for(self, expression):
        deadline = time.monotonic() + PATIENCE
        while not self.run(f"Boolean({expression})"):
            assert time.monotonic() < deadline, f"gave up waiting for {expression}"
            time.sleep(0.02)

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return [" ".join(text.split()) for text in self.run(f"{found}.map(e => e.innerText ?? '')")]

    def text(self, selector="body"):
        return " ".join(self.texts(selector))

    def first_screen(self):
        """The text of the paragraphs, list items and tiles that a desktop shows unscrolled."""
        self.resize(DESKTOP)
        shown = self.run(
            """[...document.querySelectorAll("h1, p, li, .tile")]
            .filter(e => e.getBoundingClientRect().bottom <= innerHeight).map(e => e.innerText)"""
        )
        return " ".join(" ".join(shown).split())

    def faults(self):
        """What is too wide for a desktop, a phone or A4, and other faults of display."""
        found = self.run("[...document.images].filter(i => !i.naturalWidth).map(i => i.alt)")
        found += [] if self.run("!!document.querySelector('time[datetime]')") else ["no date"]
        # A template easily swallows the space between two sentences.
        found += re.findall(r"\S*[a-z%)]\.[A-Z][a-z]*", self.text("p, li, td, figcaption"))
        for name, size in {"A4": A4, "phone": PHONE, "desktop": DESKTOP}.items():
            self.resize(size, "print" if size == A4 else "screen")
            too_wide = self.run(f"({_OVERFLOWS})({size[0]}, {json.dumps(size == PHONE)})")
            found += [f"{name}: {each}" for each in too_wide]
            if self.run("document.documentElement.scrollWidth") > size[0]:
                found.append(f"{name}: the page scrolls sideways")
        return found

    def screenshot(self):
        """The whole page, as a PNG file."""
        size = self._call("Page.getLayoutMetrics")["cssContentSize"]
        options = {"clip": size | {"scale": 1}, "captureBeyondViewport": True}
        return base64.b64decode(self._call("Page.captureScreenshot", **options)["data"])

    def pdf(self):
        self.resize(DESKTOP, media="")
        return base64.b64decode(self._call("Page.printToPDF", preferCSSPageSize=True)["data"])

    def close(self):
        # It ends when its pipe closes.
        self._process.communicate(timeout=PATIENCE)
        self._profile.cleanup()

    def _call(self, method, **parameters):
        number = next(self._numbers)
        command = {"id": number, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._next_message()).get("id") != number:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _next_message(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1(1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
