"""LAS and LAZ, on laspy."""

from pathlib import Path

import numpy as np

from pyg_spectral.io.checks import check_complete, check_count
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.io.columns import make_cloud
from pyg_spectral.io.paths import SIGNATURE

_CHUNK = 1_000_000


def read_las(path: Path) -> Cloud:
    import laspy

    with laspy.open(path, read_evlrs=False) as file:
        header, count = file.header, file.header.point_count
        check_count(count)
        if not header.are_points_compressed:
            room = path.stat().st_size - header.offset_to_point_data
            check_complete(room // header.point_format.size, count, "points")
        dimensions = set(header.point_format.dimension_names)
        label = "label" if "label" in dimensions else "classification"
        # Filled chunk by chunk, so a header that lies takes no memory.
        arrays = {
            "pos": np.empty((3, count)).T,
            "x": np.empty(count, np.float32),
            "y": np.empty(count, np.int64),
        }
        targets = {"intensity": arrays["x"], label: arrays["y"]}
        if "red" in dimensions:
            arrays["rgb"] = np.empty((count, 3), np.uint16)
            targets |= zip(("red", "green", "blue"), arrays["rgb"].T, strict=True)
        done = 0
        for points in file.chunk_iterator(_CHUNK):
            rows = slice(done, done := done + len(points))
            for name, target in targets.items():
                target[rows] = points[name]
            for axis, name in enumerate("XYZ"):
                scaled = np.multiply(
                    points[name], header.scales[axis], out=arrays["pos"][rows, axis]
                )
                scaled += header.offsets[axis]
        check_complete(done, count, "points")
    return make_cloud(arrays)


def write_las(source: Path, labels: np.ndarray, path: Path) -> None:
    """Copies ``source`` with new labels."""
    import laspy

    las = laspy.read(source)
    for records in filter(None, (las.vlrs, las.evlrs)):  # COPC's index fits only the old bytes.
        records[:] = [record for record in records if record.user_id != "copc"]
    if "label" in las.point_format.extra_dimension_names:  # It would hide the new labels.
        las.remove_extra_dim("label")
    largest_class = las.point_format.dimension_by_name("classification").max
    if ((labels >= 0) & (labels <= largest_class)).all():
        las.classification = labels.astype(np.uint8)
    else:
        dtype = np.int32 if (labels.astype(np.int32) == labels).all() else np.int64
        las.add_extra_dim(laspy.ExtraBytesParams("label", dtype))
        las["label"] = labels
    las.header.generating_software = SIGNATURE
    las.write(path)
