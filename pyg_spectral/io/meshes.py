"""OFF, OBJ and STL meshes, with their vertices in the file's order."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyg_spectral.io.checks import check_complete
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.io.columns import make_cloud
from pyg_spectral.io.text import decode, filled_lines, parse_rows


def triangulate(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Fans polygons into triangles [F, 3], given all their corners in a row and their sizes."""
    fans = np.maximum(sizes - 2, 0)
    first = np.repeat(sizes.cumsum() - sizes, fans)
    second = first + 1 + np.arange(fans.sum()) - np.repeat(fans.cumsum() - fans, fans)
    return corners[np.stack([first, second, second + 1], axis=1)].astype(np.int64)


def parse_faces(lines: Sequence[str], stated: int, skip: int = 0) -> np.ndarray:
    """Triangles from rows that hold, after ``skip`` values, a size and that many corners."""
    check_complete(len(lines), stated, "faces")
    if not stated:
        return np.empty((0, 3), np.int64)
    # NaN marks the end of each row, so that rows of any lengths parse in one call.
    values = np.fromstring(" nan ".join([*lines[:stated], ""]), sep=" ")
    ends = np.flatnonzero(np.isnan(values))
    starts = np.r_[0, ends[:-1] + 1] + skip + 1
    if len(ends) != stated or (starts > ends).any() or (starts + values[starts - 1] > ends).any():
        raise ValueError("its faces are truncated or damaged")
    sizes = values[starts - 1].astype(np.int64)
    within = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    return triangulate(values[np.repeat(starts, sizes) + within], sizes)


def read_off(path: Path) -> Cloud:
    lines = filled_lines(decode(path.read_bytes()))
    # ModelNet glues the counts to the keyword.
    header = re.match(r"\s*(?:ST)?(C?)(N?)OFF\s*(\d+)[ \t]+(\d+).*", "\n".join(lines[:2]))
    if not header:
        raise ValueError("not an OFF file: it does not start with 'OFF' and the counts")
    lines = lines[1 + header[0].count("\n") :]
    triples = ["pos", *["normal"] * len(header[2]), *["rgb"] * len(header[1])]
    table = parse_rows(lines, int(header[3]), "vertices", 3 * len(triples))
    arrays = {name: table[:, 3 * i : 3 * i + 3] for i, name in enumerate(triples)}
    return make_cloud(arrays, parse_faces(lines[len(table) :], int(header[4])))


def read_obj(path: Path) -> Cloud:
    # trimesh splits and reorders vertices by material and texture, which would misplace labels.
    text = re.sub(r"#.*|\\\n", " ", "\n" + decode(path.read_bytes()))
    vertices, normals, faces = (
        re.findall(rf"\n[ \t]*{key}[ \t]+(.*)", text) for key in ("v", "vn", "f")
    )
    if not vertices:
        raise ValueError("not an OBJ file: it has no 'v' lines")
    table = parse_rows(vertices, len(vertices), "vertices", 3)
    arrays = {"pos": table[:, :3]} | ({"rgb": table[:, 3:6]} if table.shape[1] >= 6 else {})
    normal = parse_rows(normals, len(normals), "normals", 3)
    if not faces:
        return make_cloud(arrays | ({"normal": normal} if len(normal) == len(table) else {}))

    sizes = np.fromiter(map(len, map(str.split, faces)), np.int64)
    if sizes.min() < 3:
        raise ValueError("its faces are truncated or damaged")

    def resolve(numbers: str, key: str) -> np.ndarray:
        index = np.fromstring(numbers, np.int64, sep=" ")
        if (index > 0).all():
            return index - 1
        # A negative index counts back from the face's own place in the file.
        keys = np.array(re.findall(r"\n[ \t]*(vn?|f)[ \t]", text))
        seen = np.repeat((keys == key).cumsum()[keys == "f"], sizes)
        return np.where(index < 0, index + seen, index - 1)

    joined = " ".join(faces)
    corners = resolve(re.sub(r"/\S*", "", joined), "v")
    normal_numbers = re.findall(r"/-?\d*/(-?\d+)", joined) if normals else []
    if len(normal_numbers) == len(corners) and corners.max() < len(table):
        arrays["normal"] = np.zeros((len(table), 3))
        arrays["normal"][corners] = normal[resolve(" ".join(normal_numbers), "vn")]
    return make_cloud(arrays, triangulate(corners, sizes))


def read_stl(path: Path) -> Cloud:
    from trimesh.exchange import stl

    with path.open("rb") as file:
        try:
            mesh = stl.load_stl_binary(file)
        except stl.HeaderError:
            file.seek(max(path.stat().st_size - 1024, 0))
            if not re.search(rb"endsolid.*\s*\Z", file.read().lower()):
                raise ValueError(
                    "truncated or not an STL file: neither its stated size nor 'endsolid' ends it"
                ) from None
            file.seek(0)
            mesh = stl.load_stl_ascii(file)
    solids = mesh["geometry"].values() if "geometry" in mesh else [mesh]
    pos = np.concatenate([np.empty((0, 3), np.float32), *(solid["vertices"] for solid in solids)])
    return make_cloud({"pos": pos}, np.arange(len(pos)).reshape(-1, 3))
