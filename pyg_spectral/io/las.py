"""Reading LAS and LAZ, whole or in chunks. laspy interprets the header and the points."""

import io
import multiprocessing
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyg_spectral.io.attributes import make_cloud
from pyg_spectral.io.checks import check_complete, check_count
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.io.columns import choose_features, find_columns, plain_name, renamed
from pyg_spectral.io.decoded import Fill, through_copy
from pyg_spectral.io.options import ReadOptions
from pyg_spectral.io.units import metres_per_unit

SUFFIXES = (".las", ".laz")
CHUNK = 1_000_000
NOISE = (7, 18)  # The standard's classes for low and high noise.
# Records, by user and number.
EXTRA_BYTES = (b"LASF_Spec", 4)
LASZIP = (b"laszip encoded", 22204)
LABEL_FIELD = (b"pyg_spectral", 1)  # Names the field of our labels, where others could be meant.
_GEO_KEYS, _WKT = (b"LASF_Projection", 34735), (b"LASF_Projection", 2112)
# Places in the header: its size, the start of the points, the records, the format, a point's size.
LAYOUT, LAYOUT_AT = struct.Struct("<HIIBH"), 94
DESCRIPTOR_SIZE = 192
_RECORD = struct.Struct("<2s16sHH32s")
_EXTENDED_RECORD = struct.Struct("<2x16sHQ32x")
_COLOURS = ("red", "green", "blue")
_TO_ASCII = bytes(range(128)) + b"?" * 128

_is_forked = False


def _after_fork() -> None:
    global _is_forked
    _is_forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def is_las(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def may_use_threads() -> bool:
    """A forked child would wait for ever on the LAZ codec's threads, which it does not inherit."""
    return not _is_forked and multiprocessing.parent_process() is None


class Record(NamedTuple):
    """A variable-length record, as its bytes."""

    user: bytes
    number: int
    data: bytes
    description: bytes = b""
    reserved: bytes = b""

    @property
    def kind(self) -> tuple[bytes, int]:
        return self.user.partition(b"\0")[0], self.number

    def pack(self) -> bytes:
        fields = self.reserved, self.user, self.number, len(self.data), self.description
        return _RECORD.pack(*fields) + self.data


def pack_header(
    start: bytes, records: Iterable[Record], padding: bytes, point_format: int, point_size: int
) -> bytearray:
    """All that comes before the points."""
    packed = [record.pack() for record in records]
    header = bytearray(b"".join([start, *packed, padding]))
    layout = len(start), len(header), len(packed), point_format, point_size
    LAYOUT.pack_into(header, LAYOUT_AT, *layout)
    return header


class LasFile:
    """A LAS or LAZ file: its header's bytes, laspy's view of them, and its points in chunks."""

    def __init__(self, path: Path) -> None:
        import laspy

        self.path, size = path, path.stat().st_size
        with path.open("rb") as file:
            if (start := file.read(LAYOUT_AT + LAYOUT.size))[:4] != b"LASF":
                raise ValueError("not a LAS file: it does not start with 'LASF'")
            header_size, self.points_at, records, *point = LAYOUT.unpack_from(start, LAYOUT_AT)
            check_complete(size, max(self.points_at, header_size), "bytes of header")
            check_complete((self.points_at - header_size) // _RECORD.size, records, "records")
            self.start = start + file.read(header_size - len(start))
            self.records = []
            for _ in range(records):
                reserved, user, number, length, text = _RECORD.unpack(file.read(_RECORD.size))
                self.records.append(Record(user, number, file.read(length), text, reserved))
            check_complete(self.points_at, file.tell(), "bytes of records")
            self.padding = file.read(self.points_at - file.tell())
        # laspy takes only ASCII, and only the first of several lists of extra dimensions.
        needed = [Record(*LASZIP, self.data(LASZIP))] if self.data(LASZIP) else []
        if self.descriptors:
            needed.append(Record(*EXTRA_BYTES, b"".join(map(_ascii_texts, self.descriptors))))
        plain = pack_header(self.start, needed, b"", *point)
        self.header = laspy.LasHeader.read_from(io.BytesIO(plain))
        self.count: int = self.header.point_count
        if not self.header.are_points_compressed:
            room = (size - self.points_at) // self.header.point_format.size
            check_complete(room, self.count, "points")

    def data(self, kind: tuple[bytes, int]) -> bytes:
        return b"".join(record.data for record in self.records if record.kind == kind)

    @cached_property
    def descriptors(self) -> list[bytes]:
        """One for each extra dimension."""
        data = self.data(EXTRA_BYTES)
        return [data[i : i + DESCRIPTOR_SIZE] for i in range(0, len(data), DESCRIPTOR_SIZE)]

    def points(self, size: int = CHUNK) -> Iterator[Any]:
        """laspy's point records, withheld ones included."""
        import laspy
        import lazrs

        point_format = self.header.point_format
        with self.path.open("rb") as file:
            file.seek(self.points_at)
            fill: Fill = file.readinto
            if self.header.are_points_compressed and self.count:
                kind = (
                    lazrs.ParLasZipDecompressor if may_use_threads() else lazrs.LasZipDecompressor
                )
                decode = kind(file, self.data(LASZIP)).decompress_many
                fill = through_copy(self.path, self.count * point_format.size, decode)
            for done in range(0, self.count, size):
                fill(buffer := bytearray(min(size, self.count - done) * point_format.size))
                array = np.frombuffer(buffer, point_format.dtype())
                yield laspy.ScaleAwarePointRecord(
                    array, point_format, self.header.scales, self.header.offsets
                )

    def clouds(self, options: ReadOptions, size: int = CHUNK) -> Iterator[Cloud]:
        """The file in pieces of ``size`` rows, which together are what :meth:`read` gives."""
        tops = np.zeros(2)
        for points in self.points(size) if self._may_have_8_bit_colours else ():
            if (tops := np.maximum(tops, _tops(points)))[0] > 255:
                break
        for points in self.points(size):
            cloud = self._cloud([points], len(points), options, _colour_scale(tops))
            yield choose_features(cloud, options)

    def read(self, options: ReadOptions) -> Cloud:
        check_count(self.count)
        return self._cloud(self.points(), self.count, options, None)

    def _cloud(
        self, chunks: Iterable[Any], count: int, options: ReadOptions, colour_scale: int | None
    ) -> Cloud:
        self._refuse_degrees()
        dimensions = self._dimensions(options)
        found = find_columns(dimensions)
        has_colours = found.get("rgb") == list(_COLOURS) and self._has_colours
        attributes = ["x", "y", "normal", *([] if has_colours else ["rgb"])]
        found = {name: found[name] for name in attributes if name in found}
        wanted = {*map(plain_name, options.feature_names)}.union(*found.values())
        # Filled chunk by chunk, so a header that lies takes no memory.
        pos, withheld = np.empty((3, count)).T, np.empty(count, bool)
        rgb = np.empty((count * has_colours, 3), np.float32)
        columns: dict[str, np.ndarray] = {}
        done, tops = 0, np.zeros(2)
        for points in chunks:
            rows = slice(done, done := done + len(points))
            withheld[rows] = points["withheld"]
            for axis, name in enumerate("XYZ"):
                scaled = np.multiply(points[name], self.header.scales[axis], out=pos[rows, axis])
                scaled += self.header.offsets[axis]
            for axis, name in enumerate(_COLOURS if has_colours else ()):
                rgb[rows, axis] = points[name]
            if self._may_have_8_bit_colours and tops[0] <= 255:
                tops = np.maximum(tops, _tops(points))
            for name in wanted.intersection(dimensions).difference("xyz"):
                values = np.asarray(points[dimensions[name]])
                if name not in columns:
                    columns[name] = np.empty((count, *values.shape[1:]), values.dtype)
                columns[name][rows] = values
        arrays: dict[str, np.ndarray] = {"pos": pos}
        if count:
            arrays |= {k: np.column_stack([columns[n] for n in v]) for k, v in found.items()}
        if len(rgb):
            arrays["rgb"] = np.divide(rgb, colour_scale or _colour_scale(tops), out=rgb)
        cloud = make_cloud(arrays, keep=~withheld)
        cloud.columns, cloud.up = dict.fromkeys(dimensions) | columns, "z"
        cloud.unit = self.unit
        return cloud

    @cached_property
    def _has_colours(self) -> bool:
        return "red" in self.header.point_format.standard_dimension_names

    @property
    def _may_have_8_bit_colours(self) -> bool:
        return self._has_colours and self.header.version.minor < 4

    def _dimensions(self, options: ReadOptions) -> dict[str, str]:
        """laspy's name for each plain name."""
        names = list(self.header.point_format.dimension_names)
        ours = self.data(LABEL_FIELD).decode(errors="replace")
        dimensions = {"label": ours} if ours in names and not options.meanings else {}
        # The format's own dimensions come first, and an extra one does not hide them.
        for key, name in zip(renamed(names, options), names, strict=True):
            dimensions.setdefault(key, name)
        return dimensions

    @cached_property
    def _geo_keys(self) -> dict[int, int]:
        keys = self.data(_GEO_KEYS)
        entries = np.frombuffer(keys[: len(keys) // 8 * 8], "<u2").reshape(-1, 4)[1:].tolist()
        return {key: value for key, place, _, value in entries if place == 0}

    @cached_property
    def _wkt(self) -> str:
        text = self.data(_WKT)
        with self.path.open("rb") as file, suppress(ValueError):  # The points may still be whole.
            for kind, place, length in () if text else self.extended_records():
                if kind == _WKT:
                    file.seek(place + _EXTENDED_RECORD.size)
                    text = file.read(length - _EXTENDED_RECORD.size)
        return text.partition(b"\0")[0].decode(errors="replace")

    def extended_records(self) -> Iterator[tuple[tuple[bytes, int], int, int]]:
        """The kind, the place and the whole length of each record that follows the points."""
        place, size = self.header.start_of_first_evlr, self.path.stat().st_size
        with self.path.open("rb") as file:
            for _ in range(self.header.number_of_evlrs):
                check_complete(size - place, _EXTENDED_RECORD.size, "bytes in an extended record")
                file.seek(place)
                user, number, length = _EXTENDED_RECORD.unpack(file.read(_EXTENDED_RECORD.size))
                length += _EXTENDED_RECORD.size
                check_complete(size - place, length, "bytes in an extended record")
                yield (user.partition(b"\0")[0], number), place, length
                place += length

    @cached_property
    def unit(self) -> tuple[float, float, float] | None:
        """The metres in one unit of each axis, if the coordinate system states another unit."""
        across, up = metres_per_unit(self._wkt, self._geo_keys)
        return None if across == up == 1 else (across, across, up)

    def _refuse_degrees(self) -> None:
        header = self.header
        reach = np.abs([header.mins[:2], header.maxs[:2]]).max(axis=0)
        is_stated = self._geo_keys.get(1024) == 2 or (  # The model type is geographic.
            "GEOG" in self._wkt and "PROJ" not in self._wkt
        )
        has_their_steps = header.scales[:2].max() <= min(2e-6, header.scales[2] / 999)
        # Handheld scanners put a default system on local metres.
        is_stated &= header.scales[0] <= 1e-5 or (header.maxs - header.mins)[:2].max() < 1
        if (is_stated or has_their_steps) and (reach <= (360, 90)).all():
            raise ValueError(
                "x and y are longitude and latitude in degrees, so distances mean nothing; "
                "reproject it to metres first, as with PDAL's filters.reprojection"
            )


def _tops(points: Any) -> list[int]:
    """The largest colour value and the largest intensity."""
    return [max(points[name].max() for name in _COLOURS), points["intensity"].max()]


def _colour_scale(tops: np.ndarray) -> int:
    """The format scales colours and intensities to 16 bits, which old writers ignored.

    Such a writer shows in both, whereas a dark survey has only low colours.
    """
    colour, intensity = tops
    return 255 if colour <= 255 and 0 < intensity < 4096 else 65535


def _ascii_texts(descriptor: bytes) -> bytes:
    name, text = (descriptor[i : i + 32].partition(b"\0")[0].translate(_TO_ASCII) for i in (4, 160))
    return descriptor[:4] + name.ljust(32, b"\0") + descriptor[36:160] + text.ljust(32, b"\0")
