import numpy as np
import pytest
import torch
from pypcd4 import Encoding, PointCloud

from pyg_spectral.io import checks, is_scene_folder, read, source_files, write_labels

RNG = np.random.default_rng(0)
POS = (RNG.random((600, 3)) * [8, 5, 3]).astype("f4")
RGB = RNG.integers(0, 256, (600, 3))
DOPPLER, INTENSITY = RNG.normal(size=600).astype("f4"), RNG.integers(0, 256, 600)
LABELS = np.arange(600) % 13
NAMES = ["X", "Y", "Z", "Intensity", "Doppler"]
TABLE = np.c_[POS, INTENSITY, DOPPLER].astype("f4")
TABLE[7, 0] = np.nan


def save_ply(path, names, table):
    header = ["ply", "format ascii 1.0", f"element vertex {len(table)}"]
    header += [*(f"property float {name}" for name in names), "end_header"]
    np.savetxt(path, table, header="\n".join(header), comments="")


NAMED = {
    "a.csv": lambda path: np.savetxt(path, TABLE, "%.9g", ",", header=",".join(NAMES), comments=""),
    "a.ply": lambda path: save_ply(path, NAMES, TABLE),
    "a.pcd": lambda path: PointCloud.from_points(TABLE, NAMES, ["f4"] * 5).save(
        path, Encoding.BINARY_COMPRESSED
    ),
    "a.npy": lambda path: np.save(path, np.rec.fromarrays(TABLE.T, names=NAMES)),
    "a.npz": lambda path: np.savez(path, pos=TABLE[:, :3], remission=INTENSITY, Doppler=DOPPLER),
}
UNNAMED = {
    "b.txt": lambda path: np.savetxt(path, TABLE),
    "b.npy": lambda path: np.save(path, TABLE),
    "b.npz": lambda path: np.savez(path, points=TABLE.T),
    "b.bin": TABLE.tofile,
}


@pytest.mark.parametrize("name", [*NAMED, *UNNAMED])
def test_features_by_name(tmp_path, name):
    (NAMED | UNNAMED)[name](path := tmp_path / name)
    options = {"features": ["DOPPLER", "intensity"], "columns": NAMES if name in UNNAMED else None}
    expected = np.delete(TABLE, 7, axis=0)
    np.testing.assert_array_equal(read(path, **options).x, expected[:, [4, 3]])
    assert "up" not in read(path, **options) and "x" not in read(path, **options | {"features": []})
    with pytest.raises(ValueError, match=r"no feature 'snr', only: .*doppler"):
        read(path, **options | {"features": ["snr"]})
    out = write_labels(path, torch.zeros(599).long(), tmp_path / "out", **options)
    np.testing.assert_array_equal(read(out, features=options["features"]).x, expected[:, [4, 3]])


@pytest.mark.parametrize("name", NAMED)
def test_a_files_own_names_can_be_given_meanings(tmp_path, name):
    NAMED[name](path := tmp_path / name)
    data = read(path, columns={"doppler": "intensity"})
    np.testing.assert_array_equal(data.x[:, 0], np.delete(DOPPLER, 7))
    with pytest.raises(ValueError, match="no column 'speed'"):
        read(path, columns={"speed": "intensity"})


def test_stated_columns_replace_a_header_and_must_fit(tmp_path):
    (path := tmp_path / "a.csv").write_text("Pt,N,E,H,Code\nP1,1,2,3,7\nP2,4,5,6,8\n")
    with pytest.raises(ValueError, match=r"no columns x, y and z.*columns="):
        read(path)
    for columns in ("_ y x z label", {"N": "y", "E": "x", "H": "z", "Code": "label"}):
        data = read(path, columns=columns)
        assert (data.pos.tolist(), data.y.tolist()) == ([[2, 1, 3], [5, 4, 6]], [7, 8])
    with pytest.raises(ValueError, match="5 columns, but columns= names 3"):
        read(path, columns=["x", "y", "z"])


@pytest.mark.parametrize(("names", "absent"), [("xyzst", "time"), ("xyzji", "x")])
def test_letters_of_other_tuples_are_no_attributes(tmp_path, names, absent):
    save_ply(tmp_path / "a.ply", names, np.c_[POS, DOPPLER, np.arange(600) // 200 / 2])
    assert absent not in read(tmp_path / "a.ply")


def test_missing_labels_are_unlabelled(tmp_path):
    save_ply(tmp_path / "a.ply", [*"xyz", "scalar_Classification"], np.c_[POS[:3], [2, np.nan, 6]])
    assert read(tmp_path / "a.ply").y.tolist() == [2, -1, 6]


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ((RGB, LABELS), {"rgb": RGB / 255, "y": LABELS}),
        ((RGB * 0, LABELS), {"rgb": RGB * 0, "y": LABELS}),
        ((RGB, LABELS * 0 + 255), {"rgb": RGB / 255}),
        ((INTENSITY * 16, RGB), {"x": INTENSITY[:, None] * 16, "rgb": RGB / 255}),
        ((INTENSITY, RGB, LABELS), {"x": INTENSITY[:, None], "rgb": RGB / 255, "y": LABELS}),
        ((INTENSITY, RGB), None),
        ((INTENSITY, RGB // 32 * 32), None),
    ],
)
def test_colours_never_become_labels(tmp_path, rest, expected):
    np.save(path := tmp_path / "a.npy", np.column_stack([POS, *rest]))
    if expected is None:
        with pytest.raises(ValueError, match="ambiguous: 'x y z intensity r g b' or"):
            read(path)
        expected = {"x": rest[0][:, None], "rgb": rest[1] / 255}
        data = read(path, columns="x y z intensity r g b")
    else:
        data = read(path)
    assert set(data.keys()) == {"pos", "origin", "valid", *expected}
    for name, values in expected.items():
        np.testing.assert_allclose(data[name], values, 1e-6)


@pytest.mark.parametrize(
    "table",
    [
        POS,
        POS / POS.max(axis=0) * 5,
        np.c_[POS, INTENSITY, LABELS],
        np.c_[POS, RGB],
        np.c_[POS, RGB / 255],
        np.c_[POS, INTENSITY, RGB],
        np.c_[POS, INTENSITY, LABELS, RGB],
        np.c_[POS, RGB, POS / 9],
    ],
)
def test_a_bin_of_another_width_is_not_scrambled(tmp_path, table):
    table.astype("<f4").tofile(path := tmp_path / "a.bin")
    with pytest.raises(ValueError, match="columns="):
        read(path)
    data = read(path, columns=[*"xyz", *"_" * (table.shape[1] - 3)])
    np.testing.assert_allclose(data.pos, table[:, :3], 1e-6)


@pytest.mark.parametrize(("name", "beams"), [("a.bin", 16), ("a.bin", 40), ("a.pcd.bin", 32)])
def test_scans_in_firing_order_are_not_mistaken_for_other_widths(tmp_path, name, beams):
    column, beam = np.divmod(np.arange(beams * 210), beams)
    elevation, azimuth = np.radians(beam / beams * 15 - 15 * (beam % 2 == 0)), column / 33
    distance = np.minimum(1.7 / np.maximum(-np.sin(elevation), 1e-3), 40)[:, None]
    pos = distance * np.c_[np.cos(azimuth), np.sin(azimuth), np.sin(elevation)]
    rest = [column % 99, beam][: name.count(".")]
    np.column_stack([pos, *rest]).astype("<f4").tofile(tmp_path / name)
    np.testing.assert_allclose(read(tmp_path / name).pos, pos, 1e-6)


@pytest.mark.parametrize("folder", ["velodyne", "labels"])
def test_semantic_kitti_labels(tmp_path, folder):
    for name in {"velodyne", folder}:
        (tmp_path / name).mkdir()
    np.c_[POS, INTENSITY / 255].astype("<f4").tofile(scan := tmp_path / "velodyne" / "0.bin")
    (LABELS + (INTENSITY << 16)).astype("<u4").tofile(labels := tmp_path / folder / "0.label")
    assert read(scan).y.tolist() == read(scan.parent).y.tolist() == LABELS.tolist()
    assert source_files(scan.parent) == [scan, labels]
    labels.write_bytes(labels.read_bytes()[:-4])
    with pytest.raises(ValueError, match="one label for each"):
        read(scan)


@pytest.mark.parametrize("segment", ["segment", "segment20"])
def test_a_scene_folder_is_one_cloud(tmp_path, segment):
    (scene := tmp_path / "office").mkdir()
    np.save(scene / "points.npy", POS)
    assert not is_scene_folder(scene)
    (scene / "points.npy").rename(scene / "coord.npy")
    arrays = {"color": RGB, segment: LABELS[:, None], "instance": INTENSITY, "strength": DOPPLER}
    for name, values in arrays.items():
        np.save(scene / name, values)
    data = read(scene)
    assert is_scene_folder(scene) and "time" not in data and len(source_files(scene)) == 5
    for name, values in {"pos": POS, "rgb": RGB / 255, "y": LABELS, "x": DOPPLER[:, None]}.items():
        np.testing.assert_allclose(data[name], values, 1e-6)
    out = write_labels(scene, data.y + 1, tmp_path / "labelled")
    assert out.suffix == ".ply" and read(out).y.equal(data.y + 1)


@pytest.mark.parametrize("name", ["b.npy", "b.npz", "b.bin"])
def test_the_limit_is_checked_before_loading(tmp_path, monkeypatch, name):
    UNNAMED[name](tmp_path / name)
    monkeypatch.setattr(checks, "MAX_POINTS", 599)
    monkeypatch.delattr(np, "fromfile")
    monkeypatch.delattr(np.lib.format, "read_array")
    with pytest.raises(ValueError, match="points are outside the limit"):
        read(tmp_path / name, columns=NAMES)


def test_degrees_beside_metres_keep_their_precision(tmp_path):
    np.save(tmp_path / "a.npy", pos := POS * np.array([1e-4, 1e-4, 9]) + [10.2, 50.1, 0])
    data = read(tmp_path / "a.npy")
    np.testing.assert_allclose((data.pos + data.origin)[:, :2], pos[:, :2], 0, 1e-9)
