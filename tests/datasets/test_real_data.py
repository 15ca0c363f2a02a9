import shutil

import laspy
import numpy as np
import torch

from pyg_spectral.datasets import open_dataset


def copied(source, target, pattern):
    for path in source.glob(pattern):
        (target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / path.relative_to(source))
    return target


def test_modelnet40_hdf5(real_data):
    test = open_dataset(real_data / "modelnet40_hdf5", "test", name="modelnet40")
    counts = torch.cat([data.y for data in test]).bincount()
    assert len(test) == 2468 and test[0].pos.dtype == torch.float32
    assert [counts[test.classes.index(name)] for name in ("airplane", "bathtub")] == [100, 50]


def test_modelnet10_meshes(real_data):
    test = open_dataset(real_data / "modelnet10_meshes", "test", num_points=64)
    assert test.up == "z" and test.num_classes == 10 and test[0].pos.shape == (64, 3)
    assert [test.classes[data.y] for data in test] == [name[:-5] for name in test.names]


def test_msr_action3d(real_data, tmp_path):
    test = open_dataset(copied(real_data / "msr_action3d", tmp_path, "a0[12]_s06_e01*"), "test")
    assert [int(data.y) for data in test] == [0, 1] and test[0].time.bincount().max() == 2048
    assert 290 <= test[0].pos[:, 2].min() < test[0].pos[:, 2].max() < 650


def test_shapenet_part(real_data):
    test = open_dataset(real_data / "shapenetpart_sample", "test", "segmentation")
    assert [test.categories[data.category] for data in test] == ["Cap"] * 5 + [
        "Skateboard",
        "Table",
    ]
    assert test[0].y.unique().tolist() == [6, 7]


def test_synthia4d(real_data):
    (clip,) = open_dataset(real_data / "synthia4d_sample", task="segmentation")
    assert clip.pos.shape == (3 * 16384, 3) and clip.pos.abs().max() < 25.01


def test_airborne_lidar(real_data):
    test = open_dataset(real_data / "airborne_lidar", "test", "segmentation")
    data, tile = test[0], laspy.read(real_data / "airborne_lidar" / test.names[0])
    assert np.abs((data.pos + data.origin).numpy() - tile.xyz).max() < 1e-3
    assert np.array_equal(np.array(test.label_values)[data.y], tile.classification)


def test_lidar_sequences(real_data, tmp_path):
    for pattern in ("classes.txt", "*/0[07]/*"):
        copied(real_data / "lidar_sequences", tmp_path, pattern)
    test = open_dataset(tmp_path, "test", "segmentation")
    assert test.names == ["test/07"] and test.classes[::5] == ["road", "vehicle"]
    assert np.array_equal(
        test[0].y[test[0].time == 9], np.load(tmp_path / "test/07/000009.npz")["y"]
    )
