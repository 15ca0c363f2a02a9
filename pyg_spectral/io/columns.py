"""What a file's columns mean, from their names or, lacking names, from their values."""

import re
from collections.abc import Mapping

import numpy as np

from pyg_spectral.io.checks import check_count, warn
from pyg_spectral.io.cloud import Cloud

# Each attribute's spellings, best first; several words are one column each.
_SPELLINGS = {
    "pos": "x y z, posx posy posz, positionx positiony positionz, points0 points1 points2, "
    "easting northing elevation, easting northing height, easting northing z, x y elevation",
    "normal": "nx ny nz, normalx normaly normalz, normals0 normals1 normals2",
    "rgb": "red green blue, r g b, diffusered diffusegreen diffuseblue, rf gf bf",
    "x": "intensity, intensities, i, remission, reflectance, reflectivity",
    "y": "label, labels, semantic, semantics, semanticlabel, class, classid, classification, "
    "segment, seg",
    "time": "frame, frameid, frameindex, time, t, timestamp",
}
COLUMNS = {
    attribute: [spelling.split() for spelling in spellings.split(",")]
    for attribute, spellings in _SPELLINGS.items()
}
KNOWN_COLUMNS = {name for groups in COLUMNS.values() for group in groups for name in group}


def plain_name(name: str) -> str:
    """A name without case, punctuation, a unit in brackets or CloudCompare's prefix."""
    return re.sub(r"^scalar_|\(.*\)|\[.*\]|[\W_]", "", name.lower())


def find_columns(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Gathers named columns into attributes."""
    columns = {plain_name(name): values for name, values in columns.items()}
    found = {}
    for attribute, spellings in COLUMNS.items():
        if names := next((group for group in spellings if set(group) <= columns.keys()), None):
            found[attribute] = np.stack([columns[name] for name in names], axis=1)
    if "pos" not in found:
        raise ValueError(f"it has no columns x, y and z, only: {', '.join(columns)}")
    return found


def guess_columns(table: np.ndarray, *, intensity_first: bool = False) -> dict[str, np.ndarray]:
    """Reads unnamed columns as x y z [intensity] [colour and normal, in any order] [label]."""
    found, rest = {"pos": table[:, :3]}, table[:, 3:]
    if not rest.size:
        return found
    if len(table) >= 8 and table[0, 0] in (0, 1) and (np.diff(table[:, 0]) == 1).all():
        raise ValueError("the first column may be a row number or x; name the columns")
    rows = np.isfinite(table).all(axis=1)
    width = rest.shape[1]
    for lead in (1, 0) if intensity_first else (0, 1):
        end = width - (width - lead) % 3
        triples = [rest[:, start : start + 3] for start in range(lead, end, 3)]
        kinds = {_kind_of_triple(triple[rows]): triple for triple in triples}
        labelled = width == end + 1 and is_whole(rest[rows, -1])
        if "" in kinds or len(kinds) < len(triples) or width > end + labelled:
            continue
        if width == 1 and labelled:  # Intensities can be whole numbers too.
            break
        if lead:
            found["x"] = rest[:, 0]
        if labelled:
            found["y"] = rest[:, -1]
        return found | kinds
    warn("the columns after x, y, z are ambiguous and left out; name them, as in 'x y z label'")
    return found


def _kind_of_triple(values: np.ndarray) -> str:
    length = np.linalg.norm(values, axis=1)
    unit = np.abs(length - 1) < 0.02
    # Interpolated normals are shorter than 1, and only their signs tell them from colours.
    shortened = length < 1 if (values < 0).any() else length == 0
    if unit.any() and (unit | shortened).all():
        return "normal"
    top = values.max(initial=0)
    return "rgb" if (values >= 0).all() and (top <= 1 or (top < 2**16 and is_whole(values))) else ""


def is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu" or bool(
        (np.isfinite(values) & (values == values.round())).all()
    )


def make_cloud(arrays: Mapping[str, np.ndarray], face: np.ndarray | None = None) -> Cloud:
    """Checks a file's arrays, drops its holes and brings the attributes to their units."""
    pos = arrays["pos"]
    if pos.ndim != 2 or pos.shape[1] != 3:
        raise ValueError(f"coordinates must have shape [points, 3], not {list(pos.shape)}")
    check_count(len(pos))
    for name, values in arrays.items():
        width = {"normal": 3, "rgb": 3, "y": 1, "time": 1}.get(name)
        if values.dtype.kind not in "biuf":
            raise ValueError(f"'{name}' must hold numbers, not {values.dtype}")
        if values.shape[:1] != (len(pos),) or (width and values.size != width * len(pos)):
            raise ValueError(f"'{name}' has shape {list(values.shape)} for {len(pos):,} points")
    if face is not None and face.size and not 0 <= face.min() <= face.max() < len(pos):
        raise ValueError(f"a face refers to a vertex beyond the {len(pos):,} that it holds")

    valid = np.isfinite(pos[:, 0]) & np.isfinite(pos[:, 1]) & np.isfinite(pos[:, 2])
    if not valid.all():
        arrays = {name: values[valid] for name, values in arrays.items()}
        if face is not None:
            face = (valid.cumsum() - 1)[face[valid[face].all(axis=1)]]
    pos = arrays["pos"]
    if not len(pos):
        return Cloud(pos, valid, {})

    found = {name: values.reshape(len(pos), -1) for name, values in arrays.items() if name != "pos"}
    if "rgb" in found:
        found["rgb"] = unit_colours(found["rgb"])
    if "y" in found and is_whole(found["y"]):
        found["y"] = found["y"][:, 0]
    elif "y" in found and not np.isnan(found.pop("y")).all():  # An empty column is no labels.
        raise ValueError("labels must be whole numbers, and some are fractions or missing")
    if "time" in found and (frames := _frame_numbers(found.pop("time")[:, 0])) is not None:
        found["time"] = frames
    return Cloud(pos, valid, found, face if face is not None and face.size else None)


def unit_colours(rgb: np.ndarray) -> np.ndarray:
    # By value, not by type: many LAS files keep 8-bit colours in their 16-bit fields.
    top = np.fmax.reduce(rgb, axis=None)
    if rgb.dtype.kind == "f":
        rgb = np.nan_to_num(rgb).clip(0, 1 if top < 2 else 65535)
        if top < 2:
            return rgb
    return np.divide(rgb, 255 if top <= 255 else 65535, dtype=np.float32)


def _frame_numbers(time: np.ndarray) -> np.ndarray | None:
    """Ranks the times, unless they are a scanner's clock, which few points share."""
    stamps, frames = np.unique(time, return_inverse=True)
    span = float(stamps[-1]) - float(stamps[0])
    # A clock in whole microseconds counts up too, but skips most numbers or gives each point one.
    ticks = len(stamps) > 256 and (span > 10 * len(stamps) or len(time) < 2 * len(stamps))
    counts_up = is_whole(stamps) and span < len(time) and not ticks
    shared = len(time) / len(stamps) >= min(len(stamps), 256)  # A lidar has up to 128 beams.
    return frames if np.isfinite(stamps).all() and (counts_up or shared) else None
