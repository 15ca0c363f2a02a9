"""PLY, on NumPy.

trimesh reads a cut file as a shorter one, refuses binary files that mix triangles and quads,
and rounds text coordinates to their declared type.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyg_spectral.io.attributes import is_whole
from pyg_spectral.io.checks import check_complete, check_count
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.io.columns import cloud_of_columns, named_columns, plain_name
from pyg_spectral.io.labels import CONFIDENCE, Labels, holds_labels
from pyg_spectral.io.options import ReadOptions
from pyg_spectral.io.paths import SIGNATURE
from pyg_spectral.io.polygons import parse_properties, triangulate, unstrip
from pyg_spectral.io.rows import decode, filled_lines, parse_rows

_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2"},
    **{"int": "i4", "uint": "u4", "float": "f4", "double": "f8"},
}
_CORNERS = ("vertex_indices", "vertex_index")
_TRIANGLES = {"face": triangulate, "tristrips": unstrip}


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    size_dtype: np.dtype | None  # Lists only.


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


def read_ply(path: Path, options: ReadOptions) -> Cloud:
    content = path.read_bytes()
    if not content.removeprefix(b"\xef\xbb\xbf").lstrip()[:3].lower() == b"ply":
        raise ValueError("not a PLY file: it does not start with 'ply'")
    if not (end := re.search(rb"\n\s*end_header[ \t\r]*\n", content)):
        raise ValueError("truncated: its header has no end")
    header = decode(content[: end.start()])
    elements = _parse_header(header)
    if re.search(r"\nformat\s+ascii", header):
        columns, faces = _read_ascii(filled_lines(decode(content[end.end() :])), elements)
    else:
        columns, faces = _read_binary(memoryview(content)[end.end() :], elements)
    arrays, face = {}, np.concatenate(faces) if faces else None
    # A feature vector, as write_ply stores it.
    if features := [values for name, values in columns.items() if re.fullmatch(r"x_\d+", name)]:
        arrays["x"] = np.stack(features, axis=1)
    return cloud_of_columns(named_columns(columns, options), face, **arrays)


def _parse_header(header: str) -> list[_Element]:
    order = ">" if re.search(r"\nformat\s+binary_big_endian", header) else "<"

    def dtype(name: str) -> np.dtype:
        return np.dtype(order + np.dtype(_TYPES.get(name, name)).str[1:])

    elements = []
    for line in header.split("\n"):
        match line.split():
            case ["element", name, rows]:
                check_count(int(rows), f"'{name}' rows")
                elements.append(_Element(name, int(rows), []))
            case ["property", "list", size, kind, name]:
                elements[-1].properties.append(_Property(name, dtype(kind), dtype(size)))
            case ["property", kind, *words]:
                elements[-1].properties.append(_Property("_".join(words), dtype(kind), None))
    if not any(element.name == "vertex" for element in elements):
        raise ValueError("it has no 'vertex' element")
    return elements


def _corners(properties: list[_Property]) -> int:
    """Which of a face's properties lists its vertices."""
    names = [name for name, _, _ in properties]
    if not (places := [i for i, name in enumerate(names) if name in _CORNERS]):
        raise ValueError(f"its faces have no 'vertex_indices', only: {', '.join(names)}")
    return places[0]


def _read_ascii(
    lines: list[str], elements: list[_Element]
) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    columns, faces = {}, []
    for element, rows, properties in elements:
        check_complete(len(lines), rows, f"'{element}' rows")
        are_lists = [size_dtype is not None for _, _, size_dtype in properties]
        if element == "vertex":
            if any(are_lists):
                fields = [part for part, _ in parse_properties(lines, rows, "vertices", are_lists)]
            else:
                fields = list(parse_rows(lines, rows, "vertices", len(properties)).T)
            for (name, dtype, size_dtype), values in zip(properties, fields, strict=False):
                if size_dtype is None:
                    is_integer = dtype.kind != "f" and is_whole(values)
                    columns[name] = values.astype(np.int64) if is_integer else values
        elif element in _TRIANGLES and rows:
            needed = are_lists[: _corners(properties) + 1]
            faces.append(_TRIANGLES[element](*parse_properties(lines, rows, "faces", needed)[-1]))
        lines = lines[rows:]
    return columns, faces


def _read_binary(
    body: memoryview, elements: list[_Element]
) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    columns, faces = {}, []
    for element in elements:
        runs = _runs(body, element) if element.properties else []
        body = body[sum(run.nbytes for run in runs) :]
        if element.name == "vertex":
            for name, dtype, size_dtype in element.properties:
                if size_dtype is None:
                    columns[name] = np.concatenate([np.empty(0, dtype), *(r[name] for r in runs)])
        elif element.name in _TRIANGLES and runs:
            name = element.properties[_corners(element.properties)].name
            corners = np.concatenate([run[name].ravel() for run in runs])
            sizes = np.concatenate([run[f"{name} size"] for run in runs])
            faces.append(_TRIANGLES[element.name](corners, sizes.astype(np.int64)))
    return columns, faces


def _runs(body: memoryview, element: _Element) -> list[np.ndarray]:
    """An element's records, in runs whose lists are equally long; most files have one run."""
    runs: list[np.ndarray] = []
    done, step = 0, element.rows
    while done < element.rows:
        fields: list[tuple] = []
        sizes, width = {}, 0
        for name, dtype, size_dtype in element.properties:
            if size_dtype is not None and width + size_dtype.itemsize <= len(body):
                size = sizes[f"{name} size"] = int(np.frombuffer(body, size_dtype, 1, width)[0])
                fields += [(f"{name} size", size_dtype), (name, dtype, (size,))]
                width += size_dtype.itemsize + size * dtype.itemsize
            else:
                fields.append((name, dtype))
                width += (size_dtype or dtype).itemsize
        if width > len(body):
            check_complete(done, element.rows, f"'{element.name}' rows")
        run = np.frombuffer(body, fields, min(step, element.rows - done, len(body) // width))
        for name, size in sizes.items():
            run = run[: (run[name] != size).argmax() or None]
        runs.append(run)
        body, done, step = body[run.nbytes :], done + len(run), 2 * len(run) + 16
    return runs


def write_ply(path: Path, cloud: Cloud, features: Sequence[str], labels: Labels) -> None:
    """Writes a binary PLY with a row for each row of the cloud's file."""
    arrays = cloud.attributes
    columns = dict(zip("xyz", _narrowed(cloud.pos, "f4").T, strict=True))
    if "normal" in arrays:
        columns |= zip(("nx", "ny", "nz"), arrays["normal"].astype("f4").T, strict=True)
    if "rgb" in arrays:
        rgb = (arrays["rgb"] * 255).round().astype("u1")
        columns |= zip(("red", "green", "blue"), rgb.T, strict=True)
    if "x" in arrays:
        x = arrays["x"].astype("f4").T
        columns |= {"intensity" if len(x) == 1 else f"x_{i}": row for i, row in enumerate(x)}
    if "time" in arrays:
        columns["frame"] = _narrowed(arrays["time"], "i4")
    if "features" in arrays and arrays["features"].shape[1] == len(features):
        for name, values in zip(map(plain_name, features), arrays["features"].T, strict=True):
            columns.setdefault(name, _narrowed(values, "f4"))
    field = labels.field or "label"
    if "y" in arrays and not holds_labels(field):
        columns["label"] = _narrowed(arrays["y"], "i4")
    if labels.field in columns:
        raise ValueError(
            f"the field '{field}' holds one of the model's features; choose another name"
        )
    columns[field] = _narrowed(labels.numbers, "i4")
    if labels.confidence is not None:
        columns[CONFIDENCE] = labels.confidence.astype("f4")

    fields = [(name, values.dtype.newbyteorder("<")) for name, values in columns.items()]
    vertices = np.zeros(len(cloud.valid), fields)
    for name, values in columns.items():
        vertices[name] = {"x": np.nan, "y": np.nan, "z": np.nan, "label": -1, field: -1}.get(
            name, 0
        )
        vertices[name][cloud.valid] = values

    type_names = {code: name for name, code in _TYPES.items()}
    header = ["ply", "format binary_little_endian 1.0", f"comment {SIGNATURE}"]
    header += [f"element vertex {len(vertices)}"]
    header += [f"property {type_names[dtype.str[1:]]} {name}" for name, dtype in fields]
    faces = np.empty(
        0 if cloud.face is None else len(cloud.face), [("size", "u1"), ("corners", "<i4", 3)]
    )
    if cloud.face is not None:
        faces["size"], faces["corners"] = 3, np.flatnonzero(cloud.valid)[cloud.face]
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    with path.open("wb") as file:
        file.writelines(["\n".join([*header, "end_header\n"]).encode(), vertices.data, faces.data])


def _narrowed(values: np.ndarray, dtype: str) -> np.ndarray:
    """The values as ``dtype`` if that loses nothing, else as doubles."""
    narrow = values.astype(dtype)
    return narrow if np.array_equal(narrow, values, equal_nan=True) else values.astype("f8")
