"""The process that decodes: one JSON job a line in, one reading a line out."""

import json
import os
import resource
import signal
import sys
from pathlib import Path
from typing import BinaryIO

from fedward_client.data.decoded import (
    DecodedImage,
    DecodeFailure,
    Header,
    OutlineRequest,
    Reading,
    Unusable,
)
from fedward_client.data.imaging import formats
from fedward_client.data.imaging.fingerprint import fingerprint
from fedward_client.data.imaging.masks import read_outline
from fedward_client.data.imaging.prepare import prepare, unprepared
from fedward_client.data.imaging.stills import open_still
from fedward_client.data.reading import decoder_pool
from fedward_client.data.reading.cache import write_pixels
from fedward_client.data.reading.decoder_pool import Job
from fedward_core.files import sha256
from fedward_core.study.config import Preprocessing


def read(job: Job) -> Reading:
    header = Header()
    try:
        with Path(job.path).open("rb") as file:
            if job.outline:
                return _outline(job, file, OutlineRequest.model_validate_json(job.outline))
            settings = job.preprocessing and Preprocessing.model_validate_json(job.preprocessing)
            legacy = bool(settings and settings.format == 1)
            # A folder of JPEGs should not wait for pydicom, nibabel and FFmpeg to load.
            if job.format == formats.DICOM:
                from fedward_client.data.imaging.dicom import Dicom

                dicom = Dicom(file, legacy)
                header = dicom.header
                source = dicom.source()
            elif job.format == formats.NIFTI:
                from fedward_client.data.imaging.nifti import Nifti

                source = Nifti(file).source()
            elif job.format == formats.VIDEO:
                from fedward_client.data.imaging.video import open_video

                source = open_video(file)
            else:
                source = open_still(file, legacy)
            if isinstance(settings, Preprocessing):
                prepared = prepare(source, settings, job.frames)
            else:
                prepared = unprepared(source, job.frames or [0])
    except Unusable as error:
        return error.failure(header)
    except MemoryError:
        reason = f"too large: decoding it needs over {decoder_pool.MEMORY_CAP // 2**20} MiB"
        return DecodeFailure(reason=reason, header=header, lasting=False)
    except Exception as error:  # Decoders raise every kind of error on a damaged file.
        said = " ".join(str(error).split())[:200].encode(errors="replace").decode()
        of_the_machine = isinstance(error, ImportError) or bool(getattr(error, "errno", None))
        reason = f"{'unreadable' if of_the_machine else 'damaged'}: {said or type(error).__name__}"
        return DecodeFailure(reason=reason, header=header, lasting=not of_the_machine)
    write_pixels(Path(job.cache), job.key, prepared.pixels)
    return DecodedImage(
        key=job.key,
        header=header,
        geometry=prepared.geometry,
        shape=prepared.pixels.shape,
        stored_frames=source.frame_count,
        frame_numbers=tuple(prepared.frame_numbers),
        pixel_hash=sha256(prepared.pixels.data),
        fingerprint=fingerprint(prepared.pixels) if job.preprocessing else "",
        overlays=prepared.overlays,
        looks_like=prepared.looks_like,
    )


def _outline(job: Job, file: BinaryIO, request: OutlineRequest) -> DecodedImage:
    pixels = read_outline(file, job.format, request)
    write_pixels(Path(job.cache), job.key, pixels)
    own = {"key": job.key, "shape": pixels.shape, "pixel_hash": sha256(pixels.data)}
    return request.image.model_copy(update=own | {"fingerprint": ""})


def _lower_limit(kind: int, most: int) -> None:
    soft, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (most if soft == resource.RLIM_INFINITY else min(most, soft), hard))


def main() -> None:
    # Decoders print patient names and warnings; none may reach a log or the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    _lower_limit(resource.RLIMIT_DATA, decoder_pool.MEMORY_CAP)
    _lower_limit(resource.RLIMIT_CORE, 0)
    answers.write(decoder_pool.READY)
    # Left unhandled, either timer's signal ends the process, even inside a decoder's C code.
    for line in sys.stdin:
        signal.alarm(0)
        signal.setitimer(signal.ITIMER_PROF, decoder_pool.TIME_CAP_SECONDS)
        try:
            answer = read(Job(**json.loads(line))).model_dump_json(ensure_ascii=True)
        except OSError as error:
            answer = f"{decoder_pool.FAULT}{error.strerror}"
        answers.write(f"{answer}\n")
        signal.alarm(decoder_pool.IDLE_SECONDS)


if __name__ == "__main__":
    main()
