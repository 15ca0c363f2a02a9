import laspy
import numpy as np
import pytest
import torch
import trimesh

from pyg_spectral.io import atomic_path, read, write_labels


@pytest.mark.parametrize(("offset", "dtype"), [(0, "f4"), (4.5e6, "f8")])
def test_ply_keeps_rows_and_attributes(tmp_path, offset, dtype):
    rng = np.random.default_rng(0)
    pos = (rng.normal(size=(6, 3)) + offset).astype(dtype)
    pos[1] = np.nan
    np.savez(
        source := tmp_path / "a.npz",
        pos=pos,
        rgb=rng.integers(0, 256, (6, 3)),
        normal=rng.normal(size=(6, 3)),
        x=rng.normal(size=(6, 2)),
        time=[0, 0, 0, 1, 1, 1],
        faces=[[0, 2, 3], [3, 4, 5]],
    )
    path = write_labels(source, torch.tensor([5, -3, 0, 70_000, 1]), tmp_path / "out" / "a.v2")
    assert path == tmp_path / "out" / "a.v2.ply"
    mesh = trimesh.load_mesh(path, process=False)
    rows = mesh.metadata["_ply_raw"]["vertex"]["data"]
    np.testing.assert_array_equal(mesh.vertices, pos)
    assert rows["x"].dtype == dtype and rows["label"].tolist() == [5, -1, -3, 0, 70_000, 1]
    assert mesh.faces.tolist() == [[0, 2, 3], [3, 4, 5]]
    written = read(path)
    assert all(written[key].equal(value) for key, value in read(source))


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(
    ("point_format", "labels", "field"),
    [
        (3, [0, 31], "classification"),
        (3, [0, 32], "label"),
        (7, [0, 255], "classification"),
        (7, [-1, 2**40], "label"),
    ],
)
def test_las_keeps_everything_else(tmp_path, suffix, point_format, labels, field):
    las = laspy.create(point_format=point_format)
    las.header.scales, las.header.offsets = [0.001] * 3, [5e5, 4e6, 0]
    las.add_extra_dim(laspy.ExtraBytesParams("height", "f4"))
    las.vlrs.append(laspy.VLR("survey", 1, record_data=b"kept"))
    las.x, las.y, las.z = np.array([[500_000.123, 4_000_001.456, 7], [500_002, 4_000_003, 8]]).T
    for name in ("gps_time", "red", "classification", "synthetic", "height"):
        las[name] = np.array([1, 0])
    las.write(source := tmp_path / f"a{suffix}")

    path = write_labels(source, torch.tensor(labels), tmp_path / "b")
    copy = laspy.read(path)
    assert copy.header.are_points_compressed == (suffix == ".laz")
    assert list(copy[field]) == read(path).y.tolist() == labels
    for name in {*las.point_format.dimension_names, "x", "y", "z"} - {field}:
        np.testing.assert_array_equal(copy[name], las[name])
    assert copy.vlrs.get_by_id("survey")[0].record_data == b"kept"
    assert read(write_labels(path, torch.tensor([2, 3]), tmp_path / "c")).y.tolist() == [2, 3]


def test_real_extended_records_survive(tmp_path, real_data):
    source = real_data / "scans" / "1_4_w_evlr.las"
    copy = laspy.read(write_labels(source, torch.full((1000,), -1), tmp_path / "a"))
    records = [[r.record_data_bytes() for r in las.evlrs] for las in (copy, laspy.read(source))]
    assert records[0] == records[1] != []


def test_folder_gives_a_file_for_each_frame(tmp_path):
    (source := tmp_path / "video").mkdir()
    for number, frame in {2: [[1, 0]], 3: [[0, 0]], 10: [[2, 3]]}.items():
        np.savez(source / f"{number}.npz", depth=frame)
    camera = {"intrinsics": (1, 1, 0, 0), "depth_scale": 1}
    out = write_labels(source, torch.tensor([7, 8, 9]), tmp_path / "out", **camera)
    assert {path.name for path in out.iterdir()} == {"2.ply", "3.ply", "10.ply"}
    data = read(out)
    assert data.pos.tolist() == [[0, 0, 1], [0, 0, 2], [3, 0, 3]]
    assert (data.y.tolist(), data.time.tolist()) == ([7, 8, 9], [0, 2, 2])
    with pytest.raises(ValueError, match="overwrite"):
        write_labels(source, data.y, source, **camera)


def test_refusals(tmp_path):
    trimesh.PointCloud(np.eye(3)).export(source := tmp_path / "a.ply")
    content = source.read_bytes()
    (tmp_path / "soft.ply").symlink_to(source)
    (tmp_path / "hard.ply").hardlink_to(source)
    (tmp_path / "here").symlink_to(tmp_path)
    for out in ("a", "soft", "hard", "here/a", "new/../a"):
        with pytest.raises(ValueError, match="overwrite"):
            write_labels(source, torch.arange(3), tmp_path / out)
    for labels in (torch.arange(2), torch.rand(3)):
        with pytest.raises(ValueError, match="one integer label each"):
            write_labels(source, labels, tmp_path / "b")
    assert source.read_bytes() == content


def test_atomic_path_replaces_only_on_success(tmp_path):
    target = tmp_path / "a.txt"
    with atomic_path(target) as temporary:
        temporary.write_text("old")
        assert not target.exists()
    with pytest.raises(KeyboardInterrupt), atomic_path(target) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [target] and target.read_text() == "old"


@pytest.mark.parametrize("suffix", [".ply", ".las"])
def test_only_earlier_results_are_replaced(tmp_path, suffix):
    source, labels = tmp_path / ("a.las" if suffix == ".las" else "a.xyz"), torch.tensor([1, 2, 3])
    if suffix == ".las":
        tile = laspy.create()
        tile.x, tile.y, tile.z = np.eye(3)
        tile.write(source)
    else:
        np.savetxt(source, np.eye(3) + 0.5)
    write_labels(source, labels, tmp_path / "result")
    assert read(write_labels(source, labels + 1, tmp_path / "result")).y.tolist() == [2, 3, 4]
    (own := tmp_path / f"own{suffix}").write_bytes(source.read_bytes())
    with pytest.raises(ValueError, match="not an earlier result"):
        write_labels(source, labels, tmp_path / "own")
    assert own.read_bytes() == source.read_bytes()
