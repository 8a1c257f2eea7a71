"""MP4 and AVI files, and the video streams inside DICOM."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer
from PIL import Image

from fedward_client.data.decoded import Unusable
from fedward_client.data.imaging.source import Source, check_size

# FFmpeg also knows playlist formats, which would open other files and addresses.
_OPTIONS = {"format_whitelist": "mov,avi,mpegts,mpeg,mpegvideo,h264,hevc"}


def open_video(file: BinaryIO, promised_frames: int = 0) -> Source:
    """Index the packets, which is cheap, so that only the sampled frames need decoding."""
    times: list[int | None] = []
    key_packets, hidden = [], set()
    with _opened(file) as (container, stream):
        check_size(stream.width, stream.height, stream.frames)
        last_slot = 0
        for number, packet in enumerate(_packets(container, stream)):
            check_size(stream.width, stream.height, number + 1)
            if packet.is_corrupt:
                raise Unusable(f"truncated or damaged at frame {number}")
            times.append(packet.pts)
            if packet.is_keyframe:
                key_packets.append(number)
            if packet.is_discard:
                hidden.add(number)
            last_slot = packet.dts or 0
        is_avi = container.format.name == "avi"
        # An AVI counts time slots, and leaves the slot of a repeated frame empty.
        held = len(times)
        if is_avi and held > 1:
            held = round(held * last_slot / (held - 1))
        promised = max(promised_frames, stream.frames)
        if not times or (held < promised and not hidden):
            raise Unusable(f"truncated: it holds {len(times)} of {promised} frames")
        reordered = stream.codec_context.has_b_frames
        aspect = float(1 / (stream.sample_aspect_ratio or 1))

    shown = [number for number in range(len(times)) if number not in hidden]
    # AVI and bare streams do not say in which order packets are shown; only decoding tells.
    in_known_order = not reordered or not (is_avi or None in times)
    if reordered and in_known_order:
        shown.sort(key=lambda number: times[number] or 0)

    def frames(indices: Sequence[int]) -> Iterator[Image.Image]:
        if in_known_order:
            decoded = _decode_packets(file, shown, key_packets, indices)
        else:
            decoded = _decode_all(file, indices)
        count = 0
        for frame in decoded:
            if frame.is_corrupt:
                break
            count += 1
            yield _upright(frame)
        if count != len(indices):
            raise Unusable("damaged: some of its frames cannot be decoded")

    if aspect != 1:
        with _opened(file) as (container, stream):
            first = next(container.decode(stream), None)
            aspect = 1 / aspect if first and first.rotation % 180 == 90 else aspect
    return Source(len(shown), frames, aspect)


def _upright(frame: av.VideoFrame) -> Image.Image:
    """The frame under its display matrix, which may mirror it as well as turn it."""
    pixels = frame.to_ndarray(format="rgb24")
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Image.fromarray(pixels)
    # A stored (x, y) is shown at (a x + c y, b x + d y): ISO 14496-12, 6.2.2.
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return Image.fromarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


@contextmanager
def _opened(file: BinaryIO) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    file.seek(0)
    try:
        with av.open(file, "r", container_options=_OPTIONS, metadata_errors="replace") as container:
            if not container.streams.video:
                raise Unusable("a media file with no video in it")
            stream = container.streams.video[0]
            if stream.codec_context is None:
                raise Unusable("a video in a codec that fedward does not read")
            stream.codec_context.thread_count = 1
            # Otherwise the decoder paints over damage with made-up pixels.
            stream.codec_context.options = {"err_detect": "explode"}
            yield container, stream
    except av.FFmpegError as error:
        raise Unusable(f"a truncated or damaged video ({error.strerror})") from error


def _packets(
    container: InputContainer, stream: av.VideoStream
) -> Iterator["av.Packet[av.VideoStream]"]:
    return (packet for packet in container.demux(stream) if packet.size)


def _decode_packets(
    file: BinaryIO, shown: Sequence[int], key_packets: Sequence[int], indices: Sequence[int]
) -> Iterator[av.VideoFrame]:
    """Decode each wanted frame from the key frame before it, and nothing else."""
    wanted = {shown[index] for index in indices}
    place = {number: index for index, number in enumerate(shown)}
    # A key frame is no place to start if the next packet is shown before it: that one draws on
    # the group before.
    starts = [
        0,
        *(key for key in key_packets if place.get(key + 1, len(shown)) > place.get(key, 0)),
    ]
    needed: set[int] = set()
    for number in wanted:
        needed.update(range(starts[bisect_right(starts, number) - 1], number + 1))
    with _opened(file) as (container, stream):
        for number, packet in enumerate(_packets(container, stream)):
            if number in needed:
                packet.pts = number
                decoded = stream.decode(packet)
                if number + 1 not in needed:
                    decoded += stream.decode(None)
                    stream.codec_context.flush_buffers()
                yield from (frame for frame in decoded if frame.pts in wanted)


def _decode_all(file: BinaryIO, indices: Sequence[int]) -> Iterator[av.VideoFrame]:
    with _opened(file) as (container, stream):
        for index, frame in enumerate(container.decode(stream)):
            if index in indices:
                yield frame
