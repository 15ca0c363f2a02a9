"""What the columns of a table without names mean."""

import numpy as np

from pyg_spectral.io.attributes import is_whole, make_cloud
from pyg_spectral.io.checks import warn
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.io.columns import check_unique, cloud_of_columns, plain_name
from pyg_spectral.io.options import ReadOptions

_MAX_CLASSES = 64  # A last column with more values may as well be an intensity.
_INTENSITY_FIRST = {"x": slice(0, 1), "rgb": slice(1, 4)}
_WORDS = {"pos": "x y z", "x": "intensity", "rgb": "r g b", "normal": "nx ny nz", "y": "label"}


def stated_names(width: int, options: ReadOptions) -> list[str]:
    names = [plain_name(name) for name in options.column_names]
    if len(names) != width:
        raise ValueError(f"it has {width} columns, but columns= names {len(names)}")
    check_unique(names, options)
    return names


def cloud_of_table(
    table: np.ndarray,
    options: ReadOptions,
    face: np.ndarray | None = None,
    *,
    is_pts: bool = False,
    arrays: dict[str, np.ndarray] | None = None,
) -> Cloud:
    """The cloud of a table's columns, and of ``arrays`` that the file holds beside it."""
    if options.column_names:
        columns = dict(zip(stated_names(table.shape[1], options), table.T, strict=True))
        return cloud_of_columns(columns, face, **arrays or {})
    if options.meanings:
        raise ValueError("its columns have no names, so columns= must list them all in order")
    return make_cloud({"pos": table[:, :3]} | _guess(table, is_pts) | (arrays or {}), face)


def _guess(table: np.ndarray, is_pts: bool) -> dict[str, np.ndarray]:
    """Reads what follows x y z as [intensity] [colour and normal, in any order] [label]."""
    if table.shape[1] == 3 or not len(table):
        return {}
    if _counts_rows(table[:1000, 0]):
        raise ValueError(
            "the first column may be a row number or x; name the columns in a header or with "
            "columns=, as in '_ x y z'"
        )
    rest = table[:, 3:]
    rows = np.isfinite(table).all(axis=1)
    sample = rest if rows.all() else rest[rows]
    layouts = [layout for lead in (1, 0) if (layout := _layout(sample, lead))]
    if len(layouts) > 1 and is_pts:  # The format puts the intensity first.
        del layouts[1:]
    elif len(layouts) > 1 and rest.shape[1] == 1:
        layouts = []
    elif len(layouts) > 1:
        values = [len(np.unique(column)) for column in sample.T[-4:]]
        is_grey = (sample[:, -4:-2] == sample[:, -3:-1]).all() and len(sample) > 1
        if 2 * values[-1] > min(values[:-1]) and "rgb" in layouts[1] and not is_grey:
            raise ValueError(_either(layouts))
        del layouts[0]
    elif not is_pts and layouts == [_INTENSITY_FIRST] and _kind_of_triple(sample[:, :3]) == "rgb":
        # Too many values for a label, so the intensity may be at either end.
        raise ValueError(_either([_INTENSITY_FIRST, {"rgb": slice(0, 3), "x": slice(3, 4)}]))
    if not layouts:
        warn(
            "the columns after x, y, z are ambiguous and left out; name them in a header or with "
            "columns=, as in 'x y z label'"
        )
        return {}
    return {attribute: rest[:, columns] for attribute, columns in layouts[0].items()}


def _counts_rows(column: np.ndarray) -> bool:
    """Surveyors number their points from anywhere, and delete some."""
    steps = np.diff(column)
    return len(column) >= 8 and is_whole(column) and steps.min() > 0 and np.median(steps) == 1


def _either(layouts: list[dict[str, slice]]) -> str:
    one, other = (" ".join(_WORDS[name] for name in ("pos", *layout)) for layout in layouts)
    return (
        f"its columns are ambiguous: '{one}' or '{other}'? Name them in a header or with columns="
    )


def _layout(rest: np.ndarray, lead: int) -> dict[str, slice] | None:
    """Where each attribute lies, if the values fit with ``lead`` columns of intensity."""
    triples, last = divmod(rest.shape[1] - lead, 3)
    layout = {"x": slice(0, 1)} if lead else {}
    for start in range(lead, lead + 3 * triples, 3):
        if not (kind := _kind_of_triple(rest[:, start : start + 3])) or kind in layout:
            return None
        layout[kind] = slice(start, start + 3)
    if last > 1 or (last and not is_whole(rest[:, -1])):
        return None
    if last and triples:
        values = np.unique(rest[:, -1])
        if len(values) > _MAX_CLASSES:
            return None
        if values.tolist() == [255] and [*layout][-1] == "rgb":  # Opacity.
            return layout
    return layout | ({"y": slice(-1, None)} if last else {})


def _kind_of_triple(values: np.ndarray) -> str:
    length = np.linalg.norm(values, axis=1)
    unit = np.abs(length - 1) < 0.02
    # Interpolated normals are shorter than 1, and only their signs tell them from colours.
    shortened = length < 1 if (values < 0).any() else length == 0
    if unit.any() and (unit | shortened).all():
        return "normal"
    tops = values.max(axis=0, initial=0)
    same_depth = tops.max() <= 255 or (tops.max() < 2**16 and ((tops > 255) | (tops == 0)).all())
    is_colour = tops.max() <= 1 or (same_depth and is_whole(values))
    return "rgb" if is_colour and (values >= 0).all() else ""
