"""What a labelled copy holds beside its labels, and the units that a LAS file states."""

import json
import shutil
import subprocess

import laspy
import numpy as np
import pyproj
import pytest
import torch
from laspy.vlrs.vlrlist import VLRList

from pyg_spectral.io import label_field, read, write_labels

CLASSES, LABELS, SURE = [1, 7, 9, 18, 1, 1], [2, 2, 6, 6, 2], [0.5, 0.5, 0.25, 0.5, 1.0]
FOOT, US_FOOT = 0.3048, 1200 / 3937


def survey(path, point_format=6):
    """The last point is withheld."""
    las = laspy.create(point_format=point_format)
    las.x, las.y, las.z = np.arange(18.0).reshape(3, 6) + 1000
    las.classification, las.withheld, las.user_data = CLASSES, np.arange(6) == 5, [99] * 6
    las.write(path)
    return path


def labelled(source, name="out", **options):
    options = {"keep": [7, 18], "confidence": torch.tensor(SURE)} | options
    return write_labels(source, torch.tensor(LABELS), source.with_name(name), **options)


@pytest.mark.parametrize("point_format", [1, 6])
@pytest.mark.parametrize(
    ("field", "name", "withheld"),
    [(None, "classification", 1), ("UserData", "user_data", 99), ("guess", "guess", -1)],
)
def test_only_the_chosen_field_changes(tmp_path, point_format, field, name, withheld):
    source = survey(tmp_path / "a.laz", point_format)
    before, after = laspy.read(source), laspy.read(copy := labelled(source, field=field))
    assert label_field(source, [2, 6], field) == name
    assert list(after[name]) == [2, 7, 6, 18, 2, withheld]
    assert list(after.confidence) == [0.5, 0, 0.25, 0, 1, 0]
    for other in set(before.point_format.dimension_names) - {name}:
        assert np.array_equal(before[other], after[other])
    assert read(copy).y.tolist() == list(after.classification)[:5]


def test_fields_in_the_way_are_renamed(tmp_path):
    first = labelled(survey(tmp_path / "a.las"), field="Guess")
    again = laspy.read(labelled(first, "again", field="guess", keep=[]))
    names = ["original_Guess", "original_confidence", "guess", "confidence"]
    assert list(again.point_format.extra_dimension_names) == names
    assert (again.original_Guess[1], again.guess[1]) == (7, 2)


def test_a_ply_has_the_same_options(tmp_path):
    np.savez(source := tmp_path / "a.npz", pos=np.eye(5, 3), y=CLASSES[:5])
    data = read(labelled(source, field="guess"), features=["guess", "confidence"])
    assert data.x.T.tolist() == [[2, 7, 6, 18, 2], [0.5, 0, 0.25, 0, 1]]
    assert data.y.tolist() == CLASSES[:5]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"field": "Z"}, "another meaning"),
        ({"field": "GpsTime"}, "another meaning"),
        ({"field": "confidence"}, "another meaning"),
        ({"field": "a\nb"}, "letters, digits"),
        ({"field": "classification", "label_values": [2, 6, 300]}, "holds 0 to 255"),
        ({"confidence": torch.ones(4)}, "for 5 labels"),
    ],
)
def test_bad_options_write_nothing(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        labelled(survey(tmp_path / "a.las"), **options)
    assert [path.name for path in tmp_path.iterdir()] == ["a.las"]


@pytest.mark.skipif(not shutil.which("pdal"), reason="PDAL is not installed")
def test_pdal_reads_the_result(tmp_path):
    copy = labelled(survey(tmp_path / "a.laz"), field="guess")
    text = subprocess.run(["pdal", "info", "-p", "0-5", copy], capture_output=True, check=True)
    points = json.loads(text.stdout)["points"]["point"]
    found = [
        [point[name] for point in points] for name in ("Classification", "guess", "confidence")
    ]
    assert found == [CLASSES, [2, 7, 6, 18, 2, -1], [0.5, 0, 0.25, 0, 1, 0]]


@pytest.mark.parametrize(
    ("system", "form", "unit"),
    [
        ("EPSG:2992", "keys", [FOOT] * 3),
        ("EPSG:2263", "text", [US_FOOT] * 3),
        ("EPSG:26910+6360", "text", [1, 1, US_FOOT]),
        ("EPSG:2263+5703", "extended", [US_FOOT, US_FOOT, 1]),
        ("EPSG:2154", "text", None),
    ],
)
def test_stated_units(tmp_path, system, form, unit):
    las = laspy.read(path := survey(tmp_path / "a.las", 1 if form == "keys" else 6))
    las.header.add_crs(pyproj.CRS(system))
    if form == "extended":
        las.evlrs = VLRList([las.vlrs.pop()])
    las.write(path)
    data = read(path)
    assert data.unit[0].tolist() == pytest.approx(unit, 1e-7) if unit else "unit" not in data
