"""Reads scalars from TensorBoard event files, without the checksums that make TensorBoard's own reader slow."""

import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

Points = list[tuple[int, float]]  # (step, value)

HEADER = struct.Struct("<Q4x")  # a record is its length, a checksum, the event and another checksum
CHECKSUM_SIZE = 4
RESTART = Event(session_log=SessionLog(status=SessionLog.START)).SerializeToString()


def read_events(path: Path, wanted: re.Pattern[bytes]) -> Iterator[Event]:
    """The events whose bytes match, up to the record that a killed run left cut off. Decoding the rest is slow."""
    data = path.read_bytes()
    start = HEADER.size
    while start <= len(data):
        end = start + HEADER.unpack_from(data, start - HEADER.size)[0]
        if end + CHECKSUM_SIZE > len(data):
            return
        try:
            if wanted.search(data, start, end):
                yield Event.FromString(data[start:end])
        except DecodeError:
            return
        start = end + CHECKSUM_SIZE + HEADER.size


def read_scalars(folder: Path, tags: Iterable[str]) -> dict[str, Points]:
    scalars: dict[str, Points] = {tag: [] for tag in tags}
    wanted = re.compile(b"|".join(map(re.escape, [RESTART, *map(str.encode, scalars)])))
    for path in sorted(folder.glob("events.out.tfevents.*")):  # named by the time they were opened
        for event in read_events(path, wanted):
            if values := event.summary.value:
                value = values[0]  # add_scalar writes one to an event
                if (points := scalars.get(value.tag)) is not None:
                    points.append((event.step, value.simple_value))
            elif event.session_log.status == SessionLog.START:
                # A resumed run repeats the steps after its checkpoint.
                scalars = {tag: [point for point in old if point[0] < event.step] for tag, old in scalars.items()}
    return scalars
