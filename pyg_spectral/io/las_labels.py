"""Copies a LAS or LAZ file with new labels, in chunks.

The header and the records are copied as bytes: laspy's writer refuses LAS 1.0 and text that is not
ASCII, and drops waveforms.
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import count, product
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pyg_spectral.io.checks import blamed
from pyg_spectral.io.cloud import UNLABELLED
from pyg_spectral.io.columns import plain_name
from pyg_spectral.io.labels import CONFIDENCE, Labels, holds_labels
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
_COMPRESSED = 0x80
_TYPE_CODES = {"<i4": 6, "<i8": 8, "<f4": 9}
_FREE_DIMENSIONS = "classification", "user_data", "point_source_id"


def las_label_field(las: LasFile, values: Sequence[int], field: str | None = None) -> str:
    """The dimension for labels with these values: one of the format's, or an extra one."""
    point_format = las.header.point_format
    standard = {plain_name(name): name for name in point_format.standard_dimension_names}
    name = standard.get(plain_name(field or "classification"))
    if field and name is None:
        return field
    if name not in _FREE_DIMENSIONS:
        raise ValueError(f"the field '{field}' has another meaning; choose another name")
    largest = point_format.dimension_by_name(name).max
    if not (others := [value for value in values if not 0 <= value <= largest]):
        return name
    if field:
        raise ValueError(
            f"its field '{name}' holds 0 to {largest}, and a label can be {others[0]}; "
            "choose a new name"
        )
    return "label"


def write_las(las: LasFile, labels: Labels, path: Path) -> None:
    import lazrs

    field, point_format = las_label_field(las, labels.values, labels.field), las.header.point_format
    fits = all(-(2**31) <= value < 2**31 for value in labels.values)
    added = np.dtype(
        [(field, "<i4" if fits else "<i8")] * (field not in _FREE_DIMENSIONS)
        + [(CONFIDENCE, "<f4")] * (labels.confidence is not None)
    )
    extra, records = added.itemsize, _records(las, field, added)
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
                for chunk in _labelled(las, labels, field, added):
                    compressor.compress_many(chunk)
                compressor.done()
            except lazrs.LazrsError:
                file.write(bytes(2**20))  # The codec hides why it could not write.
                raise
        else:
            file.writelines(chunk.data for chunk in _labelled(las, labels, field, added))
        _copy_extended_records(las, file, header)
        file.seek(0)
        file.write(header)


def _records(las: LasFile, field: str, added: np.dtype) -> list[Record]:
    """The source's records, describing the ``added`` dimensions too."""
    # COPC's index fits only the old bytes.
    stale = [LASZIP, *[LABEL_FIELD] * holds_labels(field), *[EXTRA_BYTES] * bool(added.names)]
    records = [r for r in las.records if r.kind not in stale and r.kind[0] != b"copc"]
    dimensions = list(las.header.point_format.extra_dimensions)
    names = [dimension.name for dimension in dimensions]
    if added.names:
        descriptors = las.descriptors[: len(dimensions)]
        if undescribed := sum(d.num_bits // 8 for d in dimensions[len(descriptors) :]):
            descriptors.append(_descriptor("ExtraBytes", 0, undescribed))
        for new, (place, name) in product(added.names, list(enumerate(names))):
            if name.lower() == new.lower():  # PDAL tells no cases apart.
                numbered = (f"original_{name}{'' if n == 1 else n}" for n in count(1))
                names[place] = next(other for other in numbered if other not in names)
                old = descriptors[place]
                descriptors[place] = old[:4] + names[place].encode().ljust(32, b"\0") + old[36:]
        descriptors += [_descriptor(new, _TYPE_CODES[added[new].str]) for new in added.names]
        records.append(Record(*EXTRA_BYTES, b"".join(descriptors)))
    if holds_labels(field) and (
        field not in ("classification", "label") or any(map(holds_labels, names))
    ):
        records.append(Record(*LABEL_FIELD, field.encode(), b"The field with the labels"))
    return records


def _descriptor(name: str, type_code: int, size: int = 0) -> bytes:
    return struct.pack("<2xBB32s", type_code, size, name.encode()).ljust(DESCRIPTOR_SIZE, b"\0")


def _labelled(las: LasFile, labels: Labels, field: str, added: np.dtype) -> Iterator[np.ndarray]:
    """The bytes of the labelled points. Withheld ones stay as they are."""
    done = 0
    for points in blamed(las.path, las.points()):
        is_valid = np.asarray(points["withheld"]) == 0
        part = labels.part(done, done := done + int(is_valid.sum()))
        if done > len(labels.numbers):
            continue
        part = part.keeping(np.asarray(points["classification"])[is_valid])
        extra = np.zeros(len(points), added)
        if field in _FREE_DIMENSIONS:
            column = np.array(points[field])
            column[is_valid] = part.numbers
            points[field] = column
        else:
            extra[field] = UNLABELLED
            extra[field][is_valid] = part.numbers
        if part.confidence is not None:
            extra[CONFIDENCE][is_valid] = part.confidence
        rows = points.array.view(np.uint8).reshape(len(points), -1)
        if added.names:
            rows = np.hstack([rows, extra.view(np.uint8).reshape(len(points), -1)])
        yield rows.ravel()
    if done != (given := len(labels.numbers)):
        raise ValueError(
            f"{las.path}: its {done:,} points need one integer label each, not {given:,}"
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

        for (user, _), place, length in blamed(las.path, las.extended_records()):
            if user != b"copc":
                source.seek(place)
                copy(length)
        if minor >= 4:
            struct.pack_into(
                "<QI", header, _EXTENDED_AT, min(moved.values(), default=0), len(moved)
            )
        if waveforms not in moved and las.points_at <= waveforms < size:
            source.seek(waveforms)
            copy(size - waveforms)
    struct.pack_into("<Q", header, _WAVEFORMS_AT, moved.get(waveforms, 0))
