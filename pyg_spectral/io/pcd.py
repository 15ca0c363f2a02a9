"""PCL's PCD files, of any version."""

import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pyg_spectral.io.checks import check_bytes, check_complete, check_count
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.io.columns import cloud_of_columns, named_columns
from pyg_spectral.io.options import ReadOptions
from pyg_spectral.io.rows import decode, filled_lines, parse_rows


def read_pcd(path: Path, options: ReadOptions) -> Cloud:
    with path.open("rb") as file:
        header = _read_header(file)
        (points,), (encoding, *_) = map(int, header["POINTS"]), header["DATA"]
        check_count(points)
        counts = [int(count) for count in header["COUNT"]]
        kinds = zip(header["TYPE"], header["SIZE"], counts, strict=True)
        dtype = np.dtype([("", f"<{kind.lower()}{size}", (count,)) for kind, size, count in kinds])
        check_bytes(points * dtype.itemsize)
        body = file.read()
    if encoding == "ascii" or not points:
        lines = filled_lines(decode(body)) if points else []
        table = parse_rows(lines, points, "points", sum(counts))
        fields = np.split(table, np.cumsum(counts), axis=1)[:-1]
    elif encoding == "binary":
        check_complete(len(body) // dtype.itemsize, points, "points")
        records = np.frombuffer(body, dtype, points)
        fields = [records[name] for name in dtype.names or ()]
    else:
        fields = _decompress(body, dtype, points)
    fields = [values[:, 0] if values.shape[1] == 1 else values for values in fields]
    columns = named_columns(dict(zip(header["FIELDS"], fields, strict=True)), options)
    if name := next((name for name in ("rgb", "rgba") if name in columns), None):
        rgb = _unpack_colours(columns.pop(name))
        return cloud_of_columns(columns, None, rgb=rgb)
    return cloud_of_columns(columns)


def _read_header(file: BinaryIO) -> dict[str, list[str]]:
    """The header's lines, with what early versions leave out."""
    header: dict[str, list[str]] = {}
    for _ in range(1000):
        key, *values = file.readline(2**16).decode("utf-8-sig", "replace").split() or [""]
        header["FIELDS" if key.upper() == "COLUMNS" else key.upper()] = values
        if header.get("DATA") and "FIELDS" in header:
            break
    else:
        raise ValueError("truncated or not a PCD file: its header lacks FIELDS or DATA")
    if "POINTS" not in header:
        header["POINTS"] = [str(int(header["WIDTH"][0]) * int(header.get("HEIGHT", "1")[0]))]
    width = len(header["FIELDS"])
    return {"SIZE": ["4"] * width, "TYPE": ["F"] * width, "COUNT": ["1"] * width} | header


def _decompress(body: bytes, dtype: np.dtype, points: int) -> list[np.ndarray]:
    """The fields, which lie one after another."""
    import lzf

    packed, size = struct.unpack_from("<II", body)
    check_complete(size, points * dtype.itemsize, "bytes of points")
    check_complete(len(body) - 8, packed, "bytes of points")
    content = lzf.decompress(body[8 : 8 + packed], size)
    fields = (dtype.fields or {}).values()
    return [np.frombuffer(content, kind, points, offset * points) for kind, offset, *_ in fields]


def _unpack_colours(packed: np.ndarray) -> np.ndarray:
    # Text holds the packed integer or the float with the same bits, whatever its header says.
    if packed.dtype == np.float64 and ((packed >= 0) & (packed < 2**32) & (packed % 1 == 0)).all():
        packed = packed.astype(np.uint32)
    bits = packed.astype("<f4" if packed.dtype.kind == "f" else "<u4")
    return bits.view(np.uint8).reshape(-1, 4)[:, 2::-1]
