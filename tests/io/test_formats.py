import io
import pickle
import struct
import sys

import fresh
import laspy
import numpy as np
import pytest
import torch
import trimesh
from pypcd4 import Encoding, PointCloud

from pyg_spectral.io import SUFFIXES, checks, is_point_file, load_restricted_pickle, read

MESH = trimesh.creation.icosphere(1)
POS = np.array(MESH.vertices, np.float32)
RGB = np.random.default_rng(0).integers(0, 256, POS.shape, np.uint8)
LABELS = np.arange(len(POS)) % 7


def coordinates(data):
    return (data.pos + data.origin).numpy()


def save_las(path):
    las = laspy.create(point_format=3)
    las.header.scales = [1e-7] * 3
    las.x, las.y, las.z = POS.T
    las.classification = las.gps_time = LABELS
    las.write(path)


def save_pcd(encoding):
    return lambda path: PointCloud.from_xyz_points(POS).save(path, encoding)


SAVERS = {
    "binary.ply": MESH.export,
    "ascii.ply": lambda path: MESH.export(path, encoding="ascii"),
    "a.off": MESH.export,
    "a.obj": MESH.export,
    "binary.stl": MESH.export,
    "ascii.stl": lambda path: MESH.export(path, "stl_ascii"),
    "ascii.pcd": save_pcd(Encoding.ASCII),
    "binary.pcd": save_pcd(Encoding.BINARY),
    "compressed.pcd": save_pcd(Encoding.BINARY_COMPRESSED),
    "a.las": save_las,
    "a.laz": save_las,
    "a.npy": lambda path: np.save(path, POS),
    "transposed.npy": lambda path: np.save(path, POS.T),
    "records.npy": lambda path: np.save(path, np.rec.fromarrays(POS.T, names="x,y,z")),
    "dict.npy": lambda path: np.save(path, {"coord": POS}),
    "a.npz": lambda path: np.savez(path, POS),
    "columns.npz": lambda path: np.savez(path, x=POS[:, 0], y=POS[:, 1], z=POS[:, 2]),
    "a.bin": lambda path: np.c_[POS, LABELS].astype("<f4").tofile(path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_reads_what_libraries_write(tmp_path, name):
    SAVERS[name](tmp_path / name)
    data = read(tmp_path / name)
    assert (data.pos.dtype, data.origin.dtype) == (torch.float32, torch.float64)
    assert data.origin.tolist() == [[0, 0, 0]] and data.valid.all() and "time" not in data
    if not name.endswith("stl"):
        np.testing.assert_allclose(data.pos, POS, atol=1e-6)
    if name[-3:] in ("ply", "off", "obj", "stl"):
        np.testing.assert_allclose(data.pos[data.face.T], MESH.triangles, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in SAVERS if name not in ("a.obj", "a.bin")])
def test_truncation_is_never_silent(tmp_path, name):
    SAVERS[name](path := tmp_path / name)
    content = path.read_bytes()
    line_ends = [i + 1 for i, byte in enumerate(content[:-30]) if byte == 10]
    for size in {*range(0, len(content) - 30, len(content) // 25), *line_ends[::5]}:
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match=name):
            read(path)


@pytest.mark.parametrize("suffix", [*sorted(SUFFIXES), ".docx"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>\n\n" * 8, bytes(range(256))])
def test_wrong_and_missing_files(tmp_path, suffix, content):
    path = tmp_path / f"scan{suffix}"
    with pytest.raises(FileNotFoundError, match=path.name):
        read(path)
    path.write_bytes(content)
    with pytest.raises(ValueError, match=path.name) as error:
        read(path)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("count", [50, 900_000_000, 4_000_000_000])
@pytest.mark.parametrize("name", ["binary.ply", "a.off", "compressed.pcd", "a.las", "a.laz"])
def test_lying_headers(tmp_path, name, count):
    SAVERS[name](path := tmp_path / name)
    content = path.read_bytes()
    if name.startswith("a.la"):
        content = content[:107] + struct.pack("<I", count) + content[111:]
    else:
        content = content.replace(b"42", b"%d" % count, 2 if name.endswith("pcd") else 1)
    path.write_bytes(content)
    with pytest.raises(ValueError, match=name):
        read(path)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_POINTS"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(checks, limit, 10)
    np.save(tmp_path / "a.npy", POS)
    with pytest.raises(ValueError, match="limit"):
        read(tmp_path / "a.npy")


def test_map_coordinates_keep_millimetres_in_any_order(tmp_path):
    pos = np.random.default_rng(0).uniform(0, 500, (99, 3)) + np.array([5e5, 4.5e6, 300])
    for name, values in {"a": pos, "reversed": pos[::-1], "coarse": pos.astype("f4")}.items():
        np.save(tmp_path / f"{name}.npy", values)
    data = read(tmp_path / "a.npy")
    np.testing.assert_allclose(coordinates(data), pos, rtol=0, atol=1e-4)
    assert torch.equal(data.origin, read(tmp_path / "reversed.npy").origin)
    with pytest.warns(UserWarning, match=r"coarse\.npy.*steps of 0\.5"):
        read(tmp_path / "coarse.npy")


@pytest.mark.parametrize("keys", [("pos", "rgb", "y", "x"), ("pc", "colors", "semantic", "feat")])
def test_npz_attributes_follow_dropped_rows(tmp_path, keys):
    pos = POS.copy()
    pos[3, 1] = np.nan
    np.savez(
        tmp_path / "a.npz", **dict(zip(keys, (pos, RGB, LABELS - 1, pos[:, ::2]), strict=True))
    )
    data, kept = read(tmp_path / "a.npz"), np.arange(len(pos)) != 3
    assert data.valid.tolist() == kept.tolist()
    assert data.y.tolist() == (LABELS - 1)[kept].tolist()
    np.testing.assert_allclose(data.rgb, RGB[kept] / 255, atol=1e-6)
    np.testing.assert_array_equal(data.x, pos[kept, ::2])


SQUARE = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n"
PLY = (
    "ply\nformat {} 1.0\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
    "element face 2\nproperty list uchar int vertex_indices\nend_header\n"
)
POLYGONS = {
    "glued.off": f"OFF4 2 0\n{SQUARE}3 3 2 1\n4 0 1 2 3\n".encode(),
    "commented.off": f"# a\r\nOFF\n\n4 2 0 # b\n{SQUARE}3 3 2 1 9 9 9\n4 0 1 2 3".encode(),
    "ascii.ply": f"{PLY.format('ascii')}{SQUARE}3 3 2 1\n4 0 1 2 3\n".encode(),
    "big.ply": PLY.format("binary_big_endian").encode()
    + struct.pack(">12fB3iB4i", *map(float, SQUARE.split()), 3, 3, 2, 1, 4, 0, 1, 2, 3),
    "bare.off": f"4 2 0\n{SQUARE}3 3 2 1\n4 0 1 2 3\n".encode(),
    "lists.ply": PLY.format("ascii")
    .replace("property list", "property list uchar float texcoord\nproperty list")
    .replace("property float y", "property list uchar int views\nproperty float y")
    .encode()
    + b"0 0 0 0\n1 2 7 7 0 0\n1 1 7 1 0\n0 0 1 0\n2 .5 .5 3 3 2 1\n0 4 0 1 2 3\n",
    "coloured.obj": b"v 0 0 0 1 0 0\nv 1 0 0\nv 1 1 0 1\nv 0 1 0\nf 4 3 2\nf 1 2 3 4",
    "a.obj": b"v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf -1 -2 -3\ng b\nf 1/1 2/1 3/1 4/1\nv 9 9 9",
}


@pytest.mark.parametrize("name", POLYGONS)
def test_mixed_polygons(tmp_path, name):
    (tmp_path / name).write_bytes(POLYGONS[name])
    data = read(tmp_path / name)
    np.testing.assert_array_equal(data.pos[:4], np.loadtxt(SQUARE.splitlines()))
    assert data.face.T.tolist() == [[3, 2, 1], [0, 1, 2], [0, 2, 3]]


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
def test_triangle_strips(tmp_path, encoding):
    header = PLY.format(encoding).replace("face 2", "tristrips 1").replace("uchar", "int")
    strips = [9, 0, 1, 3, 2, 2, -1, 3, 2, 1]
    body = f"{SQUARE}{' '.join(map(str, strips))}\n".encode()
    if encoding != "ascii":
        body = struct.pack("<12f10i", *map(float, SQUARE.split()), *strips)
    (tmp_path / "a.ply").write_bytes(header.encode() + body)
    assert read(tmp_path / "a.ply").face.T.tolist() == [[0, 1, 3], [3, 1, 2], [3, 2, 1]]


@pytest.mark.parametrize("name", ["binary.stl", "ascii.stl"])
@pytest.mark.parametrize("trailer", [b"\n", b"\x1a", bytes(100), b"\nmade by a scanner\xff"])
def test_stl_with_trailing_bytes(tmp_path, name, trailer):
    SAVERS[name](path := tmp_path / name)
    path.write_bytes(b"solid" + path.read_bytes()[5:] + trailer)
    np.testing.assert_allclose(read(path).pos.view(-1, 3, 3), MESH.triangles, atol=1e-6)


@pytest.mark.parametrize(
    "header",
    [
        "VERSION .5\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 4\nHEIGHT 1\nPOINTS 4\n",
        "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 2\nHEIGHT 2\n",
        "# .PCD v.5\nCOLUMNS x y z\nPOINTS 4\n",
    ],
)
@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_early_pcd_headers(tmp_path, header, encoding):
    pos = np.loadtxt(SQUARE.splitlines(), "<f4")
    body = SQUARE.encode() if encoding == "ascii" else pos.tobytes()
    (tmp_path / "a.pcd").write_bytes(f"{header}DATA {encoding}\n".encode() + body)
    np.testing.assert_array_equal(read(tmp_path / "a.pcd").pos, pos)


def test_a_mesh_needs_no_further_library(tmp_path):
    for name in (names := ["a.off", "a.obj", "binary.stl", "binary.ply"]):
        SAVERS[name](tmp_path / name)
    code = (
        "import sys, torch_geometric; before = set(sys.modules); from pyg_spectral.io import read;"
        f"[read(name) for name in {names}]; print(*set(sys.modules) - before)"
    )
    loaded = fresh.run(code, cwd=tmp_path)[0].split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"pyg_spectral"}
    assert "pyg_spectral.ops" not in loaded


def test_faces_follow_dropped_vertices_and_stay_in_range(tmp_path):
    (path := tmp_path / "a.off").write_text(f"OFF 5 2 0\nnan 0 0\n{SQUARE}3 0 1 2\n3 2 3 4\n")
    assert read(path).face.T.tolist() == [[1, 2, 3]]
    path.write_text(f"OFF 4 1 0\n{SQUARE}3 2 3 4\n")
    with pytest.raises(ValueError, match="beyond"):
        read(path)


@pytest.mark.parametrize("colour", ["16711731", repr(struct.unpack("<f", b"3\0\xff\0")[0])])
def test_spaced_pcd_with_packed_colours(tmp_path, colour):
    (tmp_path / "a.pcd").write_text(
        "VERSION .7\nFIELDS x y z rgb label\nSIZE 4 4 4 4 4\nTYPE F F F F U\nCOUNT 1 1 1 1 1\n"
        f"WIDTH 1\nHEIGHT 1\nPOINTS 1\nDATA ascii\n  1.5   2    3  {colour}  8 \n"
    )
    data = read(tmp_path / "a.pcd")
    assert (data.pos.tolist(), data.y.tolist()) == ([[1.5, 2, 3]], [8])
    np.testing.assert_allclose(data.rgb, [[1, 0, 0.2]], atol=1e-6)


@pytest.mark.parametrize("protocol", range(6))
def test_restricted_pickle_admits_arrays(protocol):
    value = {"a": [POS, np.empty(0)], "b": (np.int16(3), {1.5, "c"}, None)}
    loaded = load_restricted_pickle(io.BytesIO(pickle.dumps(value, protocol)))
    np.testing.assert_equal(loaded, value)


def test_no_reader_runs_a_pickles_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    np.savez(tmp_path / "a.npz", pos=np.array([Touch()]))
    with pytest.raises(ValueError, match=r"a\.npz.*only arrays"):
        read(tmp_path / "a.npz")
    assert not (tmp_path / "touched").exists()
    with pytest.raises(ValueError, match="truncated"):
        load_restricted_pickle(io.BytesIO(pickle.dumps(POS)[:-9]))


def library_view(path):
    if path.suffix in (".las", ".laz"):
        las = laspy.read(path)
        found = {"pos": las.xyz, "y": las.classification, "x": las.intensity[:, None]}
        if "red" in las.point_format.dimension_names:
            found["rgb"] = np.c_[las.red, las.green, las.blue] / 255
        return found
    if path.suffix == ".pcd":
        cloud = PointCloud.from_path(path)
        found = {"pos": cloud.numpy(("x", "y", "z"))}
        for name in {"rgb", "rgba"}.intersection(cloud.fields):
            found["rgb"] = PointCloud.decode_rgb(cloud.pc_data[name].copy().view("f4")) / 255
        return found
    if path.suffix == ".xyz":
        table = np.loadtxt(path)
        return {"pos": table[:, :3], "rgb": table[:, 3:] / 255}
    options = {"maintain_order": True, "fix_texture": False, "skip_materials": True}
    mesh = trimesh.load_mesh(path, process=False, **options)
    return {"pos": mesh.vertices, "face": mesh.faces}


def test_real_scans_match_their_libraries(real_data):
    paths = list(filter(is_point_file, (real_data / "scans").iterdir()))
    assert len(paths) >= 12
    for path in paths:
        data, expected = read(path), library_view(path)
        valid = np.isfinite(expected["pos"]).all(axis=1)
        np.testing.assert_array_equal(data.valid, valid)
        np.testing.assert_allclose(coordinates(data), expected.pop("pos")[valid], 0, 2e-4)
        if "face" in expected:
            np.testing.assert_array_equal(data.face.T, expected.pop("face"))
        for key, values in expected.items():
            np.testing.assert_allclose(data[key], np.array(values)[valid], 1e-6, err_msg=path.name)


def test_real_part_annotations(real_data):
    for path in (real_data / "shapenetpart_sample").glob("0*/*.txt"):
        data = read(path)
        np.testing.assert_allclose(np.c_[data.pos, data.normal, data.y], np.loadtxt(path), 1e-6)


def test_a_class_label_does_not_hide_transposed_points(tmp_path):
    np.savez(tmp_path / "a.npz", points=POS.T, label=3)
    np.testing.assert_array_equal(coordinates(read(tmp_path / "a.npz")), POS)
