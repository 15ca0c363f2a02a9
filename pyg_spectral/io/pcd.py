"""PCL's PCD files, on pypcd4."""

import struct
from pathlib import Path

import numpy as np

from pyg_spectral.io.checks import check_bytes, check_complete, check_count
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.io.columns import find_columns, make_cloud
from pyg_spectral.io.text import decode, filled_lines, parse_rows


def read_pcd(path: Path) -> Cloud:
    from pypcd4 import Encoding, MetaData, PointCloud

    with path.open("rb") as file:
        header: list[str] = []
        while not header or not header[-1].startswith("DATA"):
            if len(header) > 1000 or not (line := file.readline(2**16)):
                raise ValueError("truncated or not a PCD file: its header has no DATA line")
            header.append(line.decode("utf-8-sig", errors="replace").strip())
        meta = MetaData.parse_header(header)
        check_count(meta.points)
        size = meta.points * sum(s * c for s, c in zip(meta.size, meta.count, strict=True))
        check_bytes(size)
        if not size:
            return make_cloud({"pos": np.empty((0, 3))})
        dtype = meta.build_dtype()
        names = dtype.names or ()
        if meta.data == Encoding.ASCII:  # pypcd4 refuses runs of spaces.
            table = parse_rows(filled_lines(decode(file.read())), meta.points, "points", len(names))
            columns = dict(zip(names, table.T, strict=False))
        else:
            if meta.data != Encoding.BINARY:
                packed, unpacked = struct.unpack("<II", file.read(8))
                check_complete(unpacked, size, "bytes of points")
                size = packed
            check_complete(path.stat().st_size - file.tell(), size, "bytes of points")
            file.seek(0)
            records = PointCloud.from_fileobj(file).pc_data
            columns = {name: records[name] for name in records.dtype.names or ()}
    arrays = find_columns(columns)
    if name := next((name for name in ("rgb", "rgba") if name in columns), None):
        arrays["rgb"] = _unpack_colours(columns[name])
    return make_cloud(arrays)


def _unpack_colours(packed: np.ndarray) -> np.ndarray:
    # Text holds the packed integer or the float with the same bits, whatever its header says.
    if packed.dtype == np.float64 and ((packed >= 0) & (packed < 2**32) & (packed % 1 == 0)).all():
        packed = packed.astype(np.uint32)
    bits = packed.astype("<f4" if packed.dtype.kind == "f" else "<u4")
    return bits.view(np.uint8).reshape(-1, 4)[:, 2::-1]
