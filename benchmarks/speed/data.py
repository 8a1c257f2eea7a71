"""Speed and memory of reading a site's data, as whole `fedward check` runs. Linux only.

python -m benchmarks speed/data loops COUNT FILE...   copies of real cine loops, against pydicom
python -m benchmarks speed/data stills COUNT          a first check and a re-check of made-up JPEGs
python -m benchmarks speed/data clip                  one made-up clip of 1,300 frames, three ways
python -m benchmarks speed/data refusals              oversized images, sheets and study files
"""

import contextlib
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

SIDE = 224
STUDY = f"name: speed\nmodality: echo\nclasses: [a, b]\nimage_size: {SIDE}\n"
PLAIN_PYDICOM = f"""
import pathlib, sys, numpy, pydicom
from PIL import Image
for path in pathlib.Path(sys.argv[1]).iterdir():
    frames = pydicom.dcmread(path).pixel_array
    for index in numpy.linspace(0, len(frames) - 1, 8).astype(int):
        Image.fromarray(frames[index]).resize(({SIDE}, {SIDE}), Image.Resampling.BILINEAR)
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    """The sum of each process's own peak, so no less than their peak together."""
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} CPU s, {self.peak_bytes / 1e6:.0f} MB"


def measure(*arguments: object) -> Run:
    """Run Python afresh, so that imports and the workers' start are counted."""
    peaks: dict[str, int] = {}
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(OSError, IndexError):
                tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
                for pid in (str(process.pid), *" ".join(map(Path.read_text, tasks)).split()):
                    status = Path(f"/proc/{pid}/status").read_text()
                    peaks[pid] = 1024 * int(status.split("VmHWM:")[1].split()[0])
            time.sleep(0.02)
        seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        output.seek(0)
        return Run(seconds, cpu_seconds, sum(peaks.values()), output.read())


def check(folder: Path, used: int | None) -> Run:
    home = folder.parent
    options = ("--study", home / "study.yaml", "--home", home, "--json")
    run = measure("-m", "fedward", "check", folder, *options)
    assert json.loads(run.output).get("used") == used, run.output
    return run


def show_ratio(name: str, slow: Run, fast: Run) -> None:
    by_clock, by_cpu = slow.seconds / fast.seconds, slow.cpu_seconds / fast.cpu_seconds
    print(f"{name}: {slow} against {fast}: {by_clock:.1f} times by clock, {by_cpu:.1f} by CPU")


def fan(seed: int, width: int, height: int) -> Image.Image:
    y, x = np.ogrid[:height, :width]
    inside = (abs(x - width / 2) < 0.7 * (y - 0.1 * height)) & (y < 0.95 * height)
    coarse = np.random.default_rng(seed).integers(20, 220, (height // 4, width // 4), np.uint8)
    return Image.fromarray(np.asarray(Image.fromarray(coarse).resize((width, height))) * inside)


def loops(home: Path, count: str, *files: str) -> None:
    for file in map(Path, files):
        folder = home / file.stem
        folder.mkdir()
        dataset, content = pydicom.dcmread(file), file.read_bytes()
        for number in range(int(count)):
            # Each copy has a preamble of its own, so that the cache cannot answer for it.
            (folder / f"IM{number}").write_bytes(number.to_bytes(128) + content[128:])
        name = f"{count} of {file.name} ({dataset.NumberOfFrames} frames), pydicom then fedward"
        show_ratio(name, measure("-c", PLAIN_PYDICOM, folder), check(folder, int(count)))


def stills(home: Path, count: str) -> None:
    folder, rows = home / "stills", ["file,patient,label"]
    for number in range(int(count)):
        file = f"{number // 500}/{number}.jpg"
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        fan(number, 320, 240).save(folder / file)
        rows.append(f"{file},p{number // 4},{'ab'[number % 2]}")
    (folder / "labels.csv").write_text("\n".join(rows))
    first = check(folder, int(count))
    show_ratio(f"{count} stills, first check then re-check", first, check(folder, int(count)))


def clip(home: Path) -> None:
    count, width, height = 1300, 800, 600
    frames = [fan(seed, width, height).convert("RGB") for seed in range(10)] * (count // 10)
    folders = {kind: home / kind for kind in ("jpeg-dicom", "uncompressed-dicom", "h264-mp4")}
    for folder in folders.values():
        folder.mkdir()

    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.UltrasoundMultiFrameImageStorage
    dataset.set_pixel_data(np.asarray(frames[0]), "RGB", 8)
    dataset.NumberOfFrames = count
    dataset.PixelData = b"".join(frame.tobytes() for frame in frames)
    dataset.save_as(folders["uncompressed-dicom"] / "IM1", enforce_file_format=True)

    encoded = [io.BytesIO() for _ in frames]
    for frame, content in zip(frames, encoded, strict=True):
        frame.save(content, "JPEG", subsampling=1)
    dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    dataset.PhotometricInterpretation = "YBR_FULL_422"
    dataset.PixelData = encapsulate([content.getvalue() for content in encoded])
    dataset.save_as(folders["jpeg-dicom"] / "IM1", enforce_file_format=True)

    with av.open(folders["h264-mp4"] / "clip.mp4", "w") as file:
        stream = file.add_stream("libx264", 30, {"preset": "ultrafast", "g": "60"})
        stream.width, stream.height = width, height
        for frame in (*map(av.VideoFrame.from_image, frames), None):
            file.mux(stream.encode(frame))

    for kind, folder in folders.items():
        size = next(folder.iterdir()).stat().st_size
        print(
            f"{count} frames of {width} by {height}, {kind}, {size / 1e6:.0f} MB:", check(folder, 1)
        )


def refusals(home: Path) -> None:
    folder = home / "export"
    folder.mkdir()
    fan(0, 320, 240).save(folder / "good.png")
    Image.new("1", (40_000, 40_000)).save(folder / "vast.png")
    print("A PNG of 1.6 gigapixels beside a sound one:", check(folder, 1))

    sheet = folder / "labels.csv"
    sheet.write_text("file,label\n" + "a,b\n" * 10_000_000)
    print("A sheet of 10 million rows:", check(folder, None))
    os.truncate(sheet, 2**33)
    print("A sheet of 8 GiB:", check(folder, None))
    sheet.unlink()
    with zipfile.ZipFile(
        folder / "labels.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as book:
        book.writestr("xl/sharedStrings.xml", bytes(2**30))
    print("A workbook that unpacks to 1 GiB:", check(folder, None))

    (home / "study.yaml").write_text("classes: " + "[" * 100_000)
    print("A study file nested 100,000 deep:", check(folder, None))
    os.truncate(home / "study.yaml", 2**33)
    print("A study file of 8 GiB:", check(folder, None))


def main() -> None:
    benchmarks = {run.__name__: run for run in (loops, stills, clip, refusals)}
    if len(sys.argv) < 2 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "study.yaml").write_text(STUDY)
        benchmarks[sys.argv[1]](Path(scratch), *sys.argv[2:])
