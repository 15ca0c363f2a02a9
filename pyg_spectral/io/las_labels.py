"""Copies a LAS or LAZ file with new labels, in chunks.

The header and the records are copied as bytes: laspy's writer refuses LAS 1.0 and text that is not
ASCII, and drops waveforms.
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pyg_spectral.io.checks import blaming, check_complete
from pyg_spectral.io.cloud import UNLABELLED
from pyg_spectral.io.columns import COLUMNS, plain_name
from pyg_spectral.io.las import (
    DESCRIPTOR_SIZE,
    EXTRA_BYTES,
    LABEL_FIELD,
    LASZIP,
    LasFile,
    Record,
    may_use_threads,
    pack_header,
)
from pyg_spectral.io.paths import SIGNATURE

_SOFTWARE_AT, _WAVEFORMS_AT, _EXTENDED_AT = 58, 227, 235
_EXTENDED_RECORD = struct.Struct("<2x16sHQ32x")
_COMPRESSED = 0x80
_TYPE_CODES = {4: 6, 8: 8}  # Signed integers, by their size.


def las_label_field(las: LasFile, values: Sequence[int]) -> str:
    largest = las.header.point_format.dimension_by_name("classification").max
    return "classification" if all(0 <= value <= largest for value in values) else "label"


def write_las(las: LasFile, labels: np.ndarray, values: Sequence[int], path: Path) -> None:
    """``labels`` has one of ``values`` for each point that is not withheld."""
    import lazrs

    field, point_format = las_label_field(las, values), las.header.point_format
    fits = all(-(2**31) <= value < 2**31 for value in values)
    added = np.dtype("<i4" if fits else "<i8") if field == "label" else None
    extra = added.itemsize if added else 0
    records = _records(las, field, extra)
    is_compressed = path.suffix == ".laz"
    if is_compressed:
        codec = lazrs.LazVlr.new_for_compression(
            point_format.id, point_format.num_extra_bytes + extra
        )
        records.append(Record(*LASZIP, bytes(codec.record_data())))
    format_id = point_format.id | _COMPRESSED * is_compressed
    header = pack_header(las.start, records, las.padding, format_id, point_format.size + extra)
    struct.pack_into("32s", header, _SOFTWARE_AT, SIGNATURE.encode())
    with path.open("wb") as file:
        file.write(header)
        if is_compressed:
            kind = lazrs.ParLasZipCompressor if may_use_threads() else lazrs.LasZipCompressor
            try:
                compressor = kind(file, codec)
                for chunk in _labelled(las, labels, added):
                    compressor.compress_many(chunk)
                compressor.done()
            except lazrs.LazrsError:
                file.write(bytes(2**20))  # The codec hides why it could not write.
                raise
        else:
            file.writelines(chunk.data for chunk in _labelled(las, labels, added))
        _copy_extended_records(las, file, header)
        file.seek(0)
        file.write(header)


def _records(las: LasFile, field: str, extra: int) -> list[Record]:
    """The source's records, with ``extra`` bytes described as the dimension ``label``."""
    # COPC's index fits only the old bytes.
    stale = [LASZIP, LABEL_FIELD, *([EXTRA_BYTES] if extra else [])]
    records = [r for r in las.records if r.kind not in stale and r.kind[0] != b"copc"]
    dimensions = list(las.header.point_format.extra_dimensions)
    names = [dimension.name for dimension in dimensions]
    if extra:
        descriptors = las.descriptors[: len(dimensions)]
        if undescribed := sum(d.num_bits // 8 for d in dimensions[len(descriptors) :]):
            descriptors.append(_descriptor("ExtraBytes", 0, undescribed))
        if "label" in names:
            numbered = (f"original_label{'' if n == 1 else n}" for n in count(1))
            name, place = next(name for name in numbered if name not in names), names.index("label")
            old, names[place] = descriptors[place], name
            descriptors[place] = old[:4] + name.encode().ljust(32, b"\0") + old[36:]
        descriptors.append(_descriptor("label", _TYPE_CODES[extra]))
        records.append(Record(*EXTRA_BYTES, b"".join(descriptors)))
    if any([plain_name(name)] in COLUMNS["y"] for name in names):
        records.append(Record(*LABEL_FIELD, field.encode(), b"The field with the labels"))
    return records


def _descriptor(name: str, type_code: int, size: int = 0) -> bytes:
    return struct.pack("<2xBB32s", type_code, size, name.encode()).ljust(DESCRIPTOR_SIZE, b"\0")


def _labelled(las: LasFile, labels: np.ndarray, added: np.dtype | None) -> Iterator[np.ndarray]:
    """The bytes of the labelled points. Withheld ones keep their class."""
    chunks, done = las.points(), 0
    while True:
        with blaming(las.path):
            points = next(chunks, None)
        if points is None:
            break
        kept = np.asarray(points["withheld"]) == 0
        part = labels[done : (done := done + int(kept.sum()))]
        if done > len(labels):
            continue
        rows = points.array.view(np.uint8).reshape(len(kept), -1)
        if added is None:
            classes = np.array(points["classification"])
            classes[kept] = part
            points["classification"] = classes
        else:
            column = np.full(len(kept), UNLABELLED, added)
            column[kept] = part
            rows = np.hstack([rows, column.view(np.uint8).reshape(len(kept), -1)])
        yield rows.ravel()
    if done != len(labels):
        raise ValueError(
            f"{las.path}: its {done:,} points need one integer label each, not {len(labels):,}"
        )


def _copy_extended_records(las: LasFile, file: BinaryIO, header: bytearray) -> None:
    """Appends what follows the source's points, waveforms too, and notes where in ``header``."""
    size, minor = las.path.stat().st_size, las.header.version.minor
    if minor < 3:
        return
    file.seek(0, 2)
    waveforms, moved = las.header.start_of_waveform_data_packet_record, {}
    with las.path.open("rb") as source:

        def copy(length: int) -> None:
            moved[source.tell()] = file.tell()
            file.writelines(source.read(min(2**24, left)) for left in range(length, 0, -(2**24)))

        place = las.header.start_of_first_evlr
        for _ in range(las.header.number_of_evlrs):
            with blaming(las.path):
                source.seek(place)
                user, _, length = _EXTENDED_RECORD.unpack(source.read(_EXTENDED_RECORD.size))
                length += _EXTENDED_RECORD.size
                check_complete(size - place, length, "bytes in an extended record")
            if user.partition(b"\0")[0] != b"copc":
                source.seek(place)
                copy(length)
            place += length
        if minor >= 4:
            struct.pack_into(
                "<QI", header, _EXTENDED_AT, min(moved.values(), default=0), len(moved)
            )
        if waveforms not in moved and las.points_at <= waveforms < size:
            source.seek(waveforms)
            copy(size - waveforms)
    struct.pack_into("<Q", header, _WAVEFORMS_AT, moved.get(waveforms, 0))
