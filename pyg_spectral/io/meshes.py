"""OFF, OBJ and STL meshes, with their vertices in the file's order."""

import re
from pathlib import Path

import numpy as np

from pyg_spectral.io.attributes import make_cloud
from pyg_spectral.io.checks import check_count
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.io.polygons import parse_properties, triangulate
from pyg_spectral.io.rows import decode, filled_lines, parse_rows

_STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("flags", "<u2")])


def read_off(path: Path) -> Cloud:
    lines = filled_lines(decode(path.read_bytes()))
    # The keyword is optional, and ModelNet glues the counts to it.
    pattern = r"\s*(?:(?:ST)?(C)?(N)?OFF\s*)?(\d+)[ \t]+(\d+)(?![.\d]).*"
    header = re.match(pattern, "\n".join(lines[:2]))
    if not header:
        raise ValueError("not an OFF file: it does not start with 'OFF' or the counts")
    lines = lines[1 + header[0].count("\n") :]
    triples = ["pos", *["normal"] * bool(header[2]), *["rgb"] * bool(header[1])]
    table = parse_rows(lines, int(header[3]), "vertices", 3 * len(triples))
    arrays = {name: table[:, 3 * i : 3 * i + 3] for i, name in enumerate(triples)}
    (faces,) = parse_properties(lines[len(table) :], int(header[4]), "faces", [True])
    return make_cloud(arrays, triangulate(*faces))


def read_obj(path: Path) -> Cloud:
    # Mesh libraries split and reorder vertices by material, which would misplace labels.
    text = re.sub(r"#.*|\\\n", " ", "\n" + decode(path.read_bytes()))
    vertices, normals, faces = (
        re.findall(rf"\n[ \t]*{key}[ \t]+(.*)", text) for key in ("v", "vn", "f")
    )
    if not vertices:
        raise ValueError("not an OBJ file: it has no 'v' lines")
    try:
        table = parse_rows(vertices, len(vertices), "vertices", 3)
    except ValueError:  # Only some have a colour or a weight, so the mesh has none.
        vertices = [" ".join(vertex.split()[:3]) for vertex in vertices]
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
    content = path.read_bytes()
    # Binary files may start with "solid" too, but text in the count's place is a huge number.
    count = int.from_bytes(content[80:84], "little")
    if 84 + count * _STL_TRIANGLE.itemsize <= len(content):
        check_count(3 * count)
        pos = np.frombuffer(content, _STL_TRIANGLE, count, 84)["corners"].reshape(-1, 3)
    else:
        text = content.decode("latin-1").lower()
        if text.rfind("endsolid") <= text.rfind("endloop"):
            raise ValueError(
                "truncated or not an STL file: it is shorter than stated, or lacks 'endsolid'"
            )
        text = re.sub(r"solid[^\r\n]*", "", text)  # A name can be any word.
        vertices = re.findall(r"vertex\s+(\S+[ \t]+\S+[ \t]+\S+)", text)
        if len(vertices) != 3 * text.count("endloop"):
            raise ValueError("some of its facets do not have three vertices")
        pos = parse_rows(vertices, len(vertices), "vertices", 3)
    return make_cloud({"pos": pos}, np.arange(len(pos)).reshape(-1, 3))
