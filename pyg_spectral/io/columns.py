"""What a file's columns mean, from their names."""

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from pyg_spectral.io.attributes import make_cloud
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.io.options import ReadOptions

# Each attribute's spellings, best first; several words are one column each.
_SPELLINGS = {
    "pos": "x y z, posx posy posz, positionx positiony positionz, points0 points1 points2, "
    "easting northing elevation, easting northing height, easting northing z, x y elevation",
    "normal": "nx ny nz, normalx normaly normalz, normals0 normals1 normals2",
    "rgb": "red green blue, r g b, diffusered diffusegreen diffuseblue, rf gf bf",
    "x": "intensity, intensities, i, remission, reflectance, reflectivity, strength",
    "y": "label, labels, semantic, semantics, semanticlabel, class, classid, classification, "
    "segment, seg",
    "frame": "frame, frameid, frameindex, frameidx, framenumber, framenum, frameno",
    "time": "time, t, timestamp",
}
COLUMNS = {
    attribute: [spelling.split() for spelling in spellings.split(",")]
    for attribute, spellings in _SPELLINGS.items()
}
KNOWN_COLUMNS = {name for groups in COLUMNS.values() for group in groups for name in group}
# Beside these, the letter is a texture coordinate or a vector's component.
_NOT_BESIDE = {"t": "s", "i": "j"}


def plain_name(name: str) -> str:
    """A name without case, punctuation, a unit in brackets or CloudCompare's prefix."""
    return re.sub(r"^scalar_|\(.*\)|\[.*\]|[\W_]", "", name.lower())


def renamed(names: Iterable[str], options: ReadOptions) -> list[str]:
    """The plain names that a file's own stand for. An empty one is not read."""
    plain = [plain_name(name) for name in names]
    meanings = {plain_name(old): plain_name(new or "") for old, new in options.meanings.items()}
    if missing := [name for name in meanings if name not in plain]:
        raise ValueError(f"it has no column '{missing[0]}', only: {', '.join(filter(None, plain))}")
    # What the caller names takes the place of the file's own column for the same attribute.
    displaced = set(meanings.values())
    for groups in COLUMNS.values():
        if any(displaced.issuperset(group) for group in groups):
            displaced.update(*groups)
    if displaced.intersection(name for (name,) in COLUMNS["time"]):
        displaced.update(*COLUMNS["frame"])
    return [meanings.get(name, "" if name in displaced else name) for name in plain]


def find_columns(names: Collection[str]) -> dict[str, list[str]]:
    """The plain names that make up each attribute."""
    usable = {name for name in names if _NOT_BESIDE.get(name) not in names}
    found = {}
    for attribute, spellings in COLUMNS.items():
        if group := next((group for group in spellings if usable.issuperset(group)), None):
            found[attribute] = group
    if "frame" in found:
        found.pop("time", None)
    return found


def check_unique(names: list[str], options: ReadOptions) -> None:
    used = {*map(plain_name, options.feature_names)}.union(*find_columns(names).values())
    if twice := sorted(name for name in used if names.count(name) > 1):
        raise ValueError(f"two columns are named '{twice[0]}'")


def cloud_of_columns(
    columns: Mapping[str, np.ndarray | None],
    face: np.ndarray | None = None,
    **arrays: np.ndarray,
) -> Cloud:
    """The cloud of plainly named columns, ``None`` for unread ones, and of ready attributes."""
    read = {name: values for name, values in columns.items() if values is not None}
    for attribute, group in find_columns(read).items():
        if attribute not in arrays:
            arrays[attribute] = np.stack([read[name] for name in group]).T
    if "pos" not in arrays:
        raise ValueError(no_coordinates(columns))
    cloud = make_cloud(arrays, face)
    cloud.columns = columns
    return cloud


def no_coordinates(names: Iterable[str]) -> str:
    names = [name for name in names if name]
    cause = f"it has no columns x, y and z, only: {', '.join(names)[:200]}"
    if {"lat", "latitude"}.intersection(names):
        return f"{cause}; project latitude and longitude from degrees to metres first"
    return f"{cause}; name them with columns="


def named_columns(columns: Mapping[str, np.ndarray], options: ReadOptions) -> dict[str, np.ndarray]:
    """A file's columns under the plain names that they stand for."""
    pairs = zip(renamed(columns, options), columns.values(), strict=True)
    return {name: values for name, values in pairs if name}


def choose_features(cloud: Cloud, options: ReadOptions) -> Cloud:
    """Sets the attribute ``features``, and lets go of the other columns."""
    if options.features is not None and len(cloud.pos):
        parts = [_feature(cloud, name) for name in options.feature_names]
        cloud.attributes["features"] = np.column_stack(
            [np.empty((len(cloud.pos), 0), "f4"), *parts]
        )
    cloud.columns = {}
    return cloud


def _feature(cloud: Cloud, name: str) -> np.ndarray:
    plain = plain_name(name)
    attributes = cloud.attributes | {"pos": cloud.pos}
    values = cloud.columns.get(plain)
    # Colours come from the attribute, so that their scale is the same in every format.
    is_colour = "rgb" in attributes and plain in find_columns(cloud.columns).get("rgb", ())
    if values is not None and not is_colour:
        if values.dtype.kind not in "biuf":
            raise ValueError(f"the feature '{name}' must hold numbers, not {values.dtype}")
        return values if len(values) == len(cloud.pos) else values[cloud.valid]
    present = dict.fromkeys(cloud.columns)
    for attribute, spellings in COLUMNS.items():
        if attribute in attributes:
            table = attributes[attribute].reshape(len(cloud.pos), -1)
            if table.shape[1] != len(spellings[0]):
                continue
            if group := next((group for group in spellings if plain in group), None):
                return table[:, group.index(plain)]
            if not any(present.keys() >= set(group) for group in spellings):
                present |= dict.fromkeys(spellings[0])
    raise ValueError(f"it has no feature '{name}', only: {', '.join(filter(None, present))}")
