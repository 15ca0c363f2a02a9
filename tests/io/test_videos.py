import json

import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat, savemat

from pyg_spectral.io import is_point_file, natural_key, read, write_labels

DEPTH = np.random.default_rng(0).integers(0, 4, (3, 18, 20), np.uint16) * 15_000
CAMERA = {"intrinsics": (50, 60, 9.5, 8), "depth_scale": 0.001}


def assert_back_projected(data, depth, intrinsics, depth_scale):
    fx, fy, cx, cy = intrinsics
    time, v, u = depth.nonzero()
    z = depth[time, v, u] * float(depth_scale)
    expected = np.c_[(u - cx) * z / fx, (v - cy) * z / fy, z]
    np.testing.assert_allclose(data.pos + data.origin, expected, rtol=1e-6, atol=1e-5)
    np.testing.assert_array_equal(data.time, time)
    assert data.up == "-y"
    np.testing.assert_array_equal(data.valid, depth.ravel() > 0)


def test_folder_in_natural_order_with_one_origin(tmp_path):
    for number in (10, 2, 1):
        (tmp_path / f"f{number}.csv").write_text(
            f"x,y,z,label\n{5e6 + number},0,0.001,{number}\n,,,"
        )
    for junk in (".DS_Store", "._f1.csv", "README.txt", "classes.txt"):
        (tmp_path / junk).write_text("junk")
    Image.new("RGB", (4, 4)).save(tmp_path / "preview.png")
    data = read(tmp_path)
    assert (data.y.tolist(), data.time.tolist()) == ([1, 2, 10], [0, 1, 2])
    assert data.valid.tolist() == [True, False] * 3
    assert (data.pos + data.origin).tolist() == [[5e6 + n, 0, 0.001] for n in (1, 2, 10)]


def test_folder_faults_name_their_cause(tmp_path):
    with pytest.raises(ValueError, match="no frames"):
        read(tmp_path)
    (tmp_path / "1.csv").write_text("x,y,z,label\n1,2,3,4")
    (tmp_path / "2.csv").write_text("1,2,3")
    assert read(tmp_path).y.tolist() == [4, -1]
    (tmp_path / "2.csv").write_text("1,2,3,0.5")
    with pytest.warns(UserWarning, match="'x' is left out"):
        read(tmp_path)
    (tmp_path / "3.ply").write_text("ply")
    with pytest.raises(ValueError, match=r"3\.ply: truncated"):
        read(tmp_path)
    (tmp_path / "3.xyz").write_text("1 2 3")
    with pytest.raises(ValueError, match="same frame"):
        read(tmp_path)
    np.save(tmp_path / "1_colors.npy", np.eye(3))
    with pytest.raises(ValueError, match=r"1_colors\.npy seems to describe points"):
        read(tmp_path)


def test_names():
    assert sorted(["b10", "B9", "a", "10", "2"], key=natural_key) == ["2", "10", "a", "B9", "b10"]
    assert all(map(is_point_file, ["A.PLY", "room.txt", "notes.ply", "classes_1.txt"]))
    assert not any(map(is_point_file, ["__MACOSX/a.ply", "._a.ply", "LICENSE-a.txt", "a.json"]))


@pytest.mark.parametrize(
    ("time", "frames"),
    [
        (np.repeat([7, 5, 6], 20), np.repeat([2, 0, 1], 20)),
        (np.repeat([0, 0.1, 0.2], 20), np.repeat([0, 1, 2], 20)),
        (np.linspace(0, 0.1, 60), None),
        (np.repeat(np.arange(30) * 97_656, 2), None),
    ],
)
def test_only_shared_times_are_frames(tmp_path, time, frames):
    np.savez(tmp_path / "a.npz", pos=np.ones((60, 3)), time=time)
    np.testing.assert_array_equal(read(tmp_path / "a.npz").get("time"), frames)


@pytest.mark.parametrize("suffix", [".png", ".npy", ".mat"])
def test_depth_folder(tmp_path, suffix):
    (folder := tmp_path / "wave" / "take1").mkdir(parents=True)
    save = {
        ".png": lambda path, frame: Image.fromarray(frame).save(path),
        ".npy": np.save,
        ".mat": lambda path, frame: savemat(path, {"image": frame, "fps": 30}),
    }[suffix]
    for number, frame in enumerate(DEPTH, 9):
        save(folder / f"{number}{suffix}", frame)
    with pytest.raises(ValueError, match=r"need fx.*intrinsics\.json"):
        read(folder)
    with pytest.raises(ValueError, match="need depth_scale"):
        read(folder, intrinsics=CAMERA["intrinsics"])
    assert_back_projected(read(folder, **CAMERA), DEPTH, **CAMERA)
    settings = {"fx": 50, "fy": 60, "cx": 9.5, "cy": 8, "depth_scale": 0.001, "model": "any"}
    (tmp_path / "intrinsics.json").write_text(json.dumps(settings))
    assert_back_projected(read(folder), DEPTH, **CAMERA)
    assert_back_projected(read(folder, depth_scale=1), DEPTH, CAMERA["intrinsics"], 1)
    (first := folder / f"9{suffix}").write_bytes(first.read_bytes()[:200])
    with pytest.raises(ValueError, match=first.name):
        read(folder)


@pytest.mark.parametrize("depth", [DEPTH, DEPTH[:, :4, :5], DEPTH * [[[1]], [[0]], [[1]]]])
def test_stacked_depth(tmp_path, depth):
    np.save(tmp_path / "a.npy", depth)
    np.savez(tmp_path / "a.npz", depth=depth)
    savemat(tmp_path / "a.mat", {"depth": depth.transpose(1, 2, 0)})
    for path in tmp_path.iterdir():
        assert_back_projected(read(path, **CAMERA), depth, **CAMERA)


def test_msr_files_need_no_arguments(tmp_path):
    stem = tmp_path / "a01_s02_e03_sdepth"
    savemat(stem.with_suffix(".mat"), {"depth": DEPTH.transpose(1, 2, 0)})
    np.r_[3, 20, 18, DEPTH.ravel()].astype("<u4").tofile(raw := stem.with_suffix(".bin"))
    for suffix in (".mat", ".bin"):
        assert_back_projected(data := read(stem.with_suffix(suffix)), DEPTH, (280, 280, 10, 9), 1)
    frames = [(data.pos + data.origin)[data.time == t].numpy() for t in range(3)]
    np.savez(stem, point_clouds=np.array(frames, dtype=object))
    processed = read(stem.with_suffix(".npz"))
    assert processed.pos.equal(data.pos) and processed.time.equal(data.time)
    raw.write_bytes(raw.read_bytes()[: -4 * 18 * 20])
    with pytest.raises(ValueError, match="truncated"):
        read(raw)


def test_real_videos(real_data):
    path = real_data / "msr_action3d" / "a01_s01_e01_sdepth.mat"
    depth = loadmat(path)["depth"].transpose(2, 0, 1)
    assert_back_projected(read(path), depth, (280, 280, 160, 120), 1)
    folder = real_data / "lidar_sequences" / "test" / "08"
    data, last = read(folder), np.load(folder / "000009.npz")
    for key in ("pos", "x", "y"):
        np.testing.assert_array_equal(data[key][data.time == 9], last[key])


@pytest.mark.parametrize(
    "stems",
    [
        ["0.0", "0.033", "0.067", "0.1", "0.25", "0.5", "1"],
        ["cam2_17.25s", "cam2_17.5s", "cam2_100.0s"],
        ["1700000000.10", "1700000000.2", "1700000000.25"],
        ["1.2", "1.9", "1.10", "1.11", "2.1"],
    ],
)
def test_decimal_names_are_times_unless_they_count(tmp_path, stems):
    for place, stem in enumerate(stems):
        (tmp_path / f"{stem}.csv").write_text(f"x,y,z,label\n1,2,3,{place}")
    assert read(tmp_path).y.tolist() == list(range(len(stems)))


@pytest.mark.parametrize(
    ("step", "points", "is_video"), [(55, 64, False), (1, 1, False), (1, 5, True), (2, 5, True)]
)
def test_a_clock_in_whole_ticks_is_not_a_video(tmp_path, step, points, is_video):
    frames = np.repeat(np.arange(300), points)
    np.savez(tmp_path / "a.npz", pos=np.ones((len(frames), 3)), timestamp=step * frames)
    found = read(tmp_path / "a.npz").get("time")
    np.testing.assert_array_equal(found, frames if is_video else None)


def test_a_folder_of_videos_is_not_merged_in_silence(tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", np.ones((4, 5, 3)))
    with pytest.raises(ValueError, match=r"a\.npy: it holds several frames"):
        read(tmp_path)


BURSTS = np.concatenate([start + np.arange(10) for start in (0, 100, 200, 3000)])


@pytest.mark.parametrize(
    ("name", "stamps", "points", "frames"),
    [
        ("Frame #", BURSTS + 180, 1, BURSTS),
        ("frame_id", BURSTS * 5, 6, BURSTS * 5),
        ("time", BURSTS, 6, BURSTS),
        ("timestamp", 100 + BURSTS / 10, 12, BURSTS),
        ("timestamp", 100 * np.arange(40), 12, range(40)),
        ("timestamp", 1_700_000_000_000 + 50 * np.arange(400), 3, range(400)),
        ("time", [f"2024-05-01T12:00:{i / 10:04.1f}Z" for i in range(40)], 4, range(40)),
        ("frame", ["b", "a", "c"], 2, range(3)),
    ],
)
def test_sparse_frames(tmp_path, name, stamps, points, frames):
    rows = [f"{stamp},1,2,{i}" for stamp in stamps for i in range(points)]
    (path := tmp_path / "a.csv").write_text("\n".join([f"{name},x,y,z", *rows]))
    np.testing.assert_array_equal((data := read(path)).time, np.repeat(frames, points))
    assert read(write_labels(path, data.time, tmp_path / "b")).time.equal(data.time)


@pytest.mark.parametrize(
    ("numbers", "is_clear"),
    [(np.r_[50:70, 0:60], False), (np.r_[50:70, 0:40], True), (np.r_[0:40, 0:40], True)],
)
def test_a_restarted_counter_merges_no_frames(tmp_path, numbers, is_clear):
    np.savez(
        path := tmp_path / "a.npz", pos=np.ones((3 * len(numbers), 3)), frame=numbers.repeat(3)
    )
    if is_clear:
        np.testing.assert_array_equal(read(path).time, numbers.repeat(3))
    else:
        with pytest.raises(ValueError, match="starts again"):
            read(path)


def test_real_radar(real_data):
    for path in (real_data / "radar_gestures" / "804").glob("*k*.csv"):
        table = np.loadtxt(path, delimiter=",", skiprows=1)
        data = read(path, features=["doppler", "intensity"])
        np.testing.assert_allclose(np.c_[data.pos, data.x], table[:, 2:], 1e-6)
        np.testing.assert_array_equal(data.time, table[:, 0] - table[:, 0].min())


def test_saturated_pixels_are_holes(tmp_path):
    Image.fromarray(np.where(DEPTH[0], DEPTH[0], 65535)).save(tmp_path / "0.png")
    assert_back_projected(read(tmp_path, **CAMERA), DEPTH[:1], **CAMERA)


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ('"CX": "9.5", "ppy": 8, "depth_scale": 1e-3, "width": 20, "height": 18', None),
        ('"cx": 9.5, "cy": 8, "depth_scale": 0.001,', "not valid JSON.*trailing comma"),
        ('"cx": "9,5", "cy": 8, "depth_scale": 0.001', 'cx is "9,5", not a number'),
        ('"cx": 9.5, "cy": 8', r"need depth_scale.*add what is missing to .*intrinsics\.json"),
        ('"cx": 9.5, "cy": 8, "depth_scale": 5000', "are written 0.0002"),
        ('"cx": 9.5, "cy": 8, "depth_scale": 1, "width": 40, "height": 36', "is for 40 x 36"),
    ],
)
def test_intrinsics_files(tmp_path, rest, cause):
    np.save(path := tmp_path / "a.npy", DEPTH)
    (tmp_path / "intrinsics.json").write_text(f'{{"fx": 50, "fy": 60, {rest}}}', "utf-8-sig")
    if cause is None:
        assert_back_projected(read(path), DEPTH, **CAMERA)
    else:
        with pytest.raises(ValueError, match=cause):
            read(path)


@pytest.mark.parametrize(
    ("names", "frames"),
    [
        ([7, 8, 9, 30, 31], [0, 1, 2, 23, 24]),
        ([0, 10, 20, 30, 60], [0, 1, 2, 3, 6]),
        (["5.033", "5.067", "5.101", "5.134", "5.466"], [0, 1, 2, 3, 13]),
        ([1, 5, 17, 90, 300], range(5)),
        ([20240501120000 + second for second in (57, 58, 59, 100, 101)], range(5)),
    ],
)
def test_a_missing_file_is_a_gap_among_steady_names(tmp_path, names, frames):
    for name in names:
        (tmp_path / f"f{name}.csv").write_text("x,y,z\n1,2,3")
    assert read(tmp_path).time.tolist() == list(frames)


@pytest.mark.parametrize("text", ["", "x,y,z,doppler\r\n"])
def test_a_text_file_without_rows_is_an_empty_frame(tmp_path, text):
    for number, content in enumerate([text, "x,y,z,doppler\n1,2,3,4"] * 2):
        (tmp_path / f"{number}.csv").write_text(content)
    data = read(tmp_path, features=["doppler"])
    assert data.time.tolist() == [1, 3] and data.x.tolist() == [[4], [4]]
