import errno
import gc
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import layouts
import numpy as np
import pytest
import torch
from torch_geometric import transforms
from torch_geometric.loader import DataLoader

from pyg_spectral.datasets import folder as folder_module
from pyg_spectral.datasets import open_dataset, store


class Shift(transforms.BaseTransform):
    """Its repr leaves out its setting."""

    calls = 0

    def __init__(self, by):
        self.by = by

    def forward(self, data):
        Shift.calls += 1
        data.pos = data.pos + self.by
        data.edge_index = torch.tensor([[0, 1], [1, 300]])
        return data


@pytest.fixture
def root(tmp_path):
    return layouts.folder(tmp_path / "data", ["train/a/1", "train/a/2", "train/b/1"], 2000)


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setenv("PYG_SPECTRAL_CACHE", str(tmp_path / "cache"))
    return lambda: [p for p in (tmp_path / "cache").glob("*/*/*") if p.is_file()]


@pytest.fixture
def reads(monkeypatch):
    paths, read = [], folder_module.read
    monkeypatch.setattr(folder_module, "read", lambda p, **kw: paths.append(p) or read(p, **kw))
    return paths


def test_files_are_read_once_and_left_alone(root, reads):
    before = sorted(root.rglob("*"))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: len(open_dataset(root)), range(3))) == [3, 3, 3]
    assert len(reads) == 3 and sorted(root.rglob("*")) == before
    open_dataset(root, force_reload=True)
    assert len(reads) == 6


def test_a_changed_file_supersedes_the_cache(root, cached):
    old, path = open_dataset(root), root / "train/a/1.npz"
    np.savez(path, pos=layouts.cloud(9, 2000))
    os.utime(path, (1, 1))
    new = open_dataset(root)
    assert np.allclose(new[0].pos + new[0].origin, layouts.cloud(9, 2000), atol=1e-6)
    assert np.allclose(old[0].pos + old[0].origin, layouts.cloud(0, 2000), atol=1e-6)
    path.unlink()
    assert len(open_dataset(root)) == 2 and len(cached()) == 1


def test_fingerprint(root, tmp_path):
    fingerprint = open_dataset(root).fingerprint
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copy)
    assert open_dataset(copy).fingerprint == fingerprint
    assert open_dataset(root, max_points=5).fingerprint != fingerprint
    assert open_dataset(root, pre_transform=Shift(1)).fingerprint != fingerprint
    assert open_dataset(layouts.folder(copy, ["train/a/1"], 7)).fingerprint != fingerprint


def test_labels_corrected_in_place_are_seen(tmp_path):
    path = layouts.folder(tmp_path, ["1"], 4, y=[0, 0, 1, 1]) / "1.npz"
    old, status = open_dataset(tmp_path, task="segmentation"), path.stat()
    os.utime(path, (1, 1))
    assert open_dataset(tmp_path, task="segmentation").fingerprint == old.fingerprint
    layouts.folder(tmp_path, ["1"], 4, y=[0, 1, 1, 1])
    os.utime(path, (1, 1))
    new = open_dataset(tmp_path, task="segmentation")
    assert path.stat().st_size == status.st_size and new[0].y.tolist() == [0, 1, 1, 1]
    assert new.fingerprint != old.fingerprint and new.digests == old.digests
    assert new.listing_fingerprint == old.listing_fingerprint


def test_a_full_disk_names_the_cache(root, cached, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(store, "_append", fail)
    with pytest.raises(OSError, match=r"No space.*PYG_SPECTRAL_CACHE") as error:
        open_dataset(root)
    assert str(tmp_path / "cache") in str(error.value) and cached() == []


def test_colours_are_cached_compactly_and_exactly(tmp_path, cached):
    levels = np.resize(np.arange(256, dtype=np.float32), (2000, 3)) / 255
    for name, rgb, limit in (("bytes", levels, 16), ("floats", layouts.cloud(1, 2000), 25)):
        before = set(cached())
        dataset = open_dataset(layouts.folder(tmp_path / name, ["a/1"], 2000, rgb=rgb))
        assert np.array_equal(dataset[0].rgb, rgb)
        assert (set(cached()) - before).pop().stat().st_size < 2000 * limit


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-100], lambda b: bytes(64) + b[64:], lambda b: b[::-1]]
)
def test_a_damaged_cache_is_rebuilt(root, cached, damage):
    expected = open_dataset(root)[0].pos
    (path,) = cached()
    path.write_bytes(damage(path.read_bytes()))
    assert torch.equal(open_dataset(root)[0].pos, expected)


def test_a_failed_build_leaves_nothing(root, cached):
    (root / "train/b/2.ply").touch()
    with pytest.raises(ValueError, match=r"2\.ply"):
        open_dataset(root)
    assert cached() == []


def test_an_unusable_cache_folder_is_explained(root, monkeypatch):
    monkeypatch.setenv("PYG_SPECTRAL_CACHE", str(root / "train/a/1.npz"))
    with pytest.raises(ValueError, match="PYG_SPECTRAL_CACHE"):
        open_dataset(root)


def test_pre_transforms_are_cached_by_their_settings(root, reads, monkeypatch):
    pos = open_dataset(root)[0].pos
    for by in (1, 2):
        data = open_dataset(root, pre_transform=transforms.Compose([Shift(by)]))[0]
        assert torch.equal(data.pos, pos + by) and data.edge_index.tolist() == [[0, 1], [1, 300]]
    calls = Shift.calls
    assert len(open_dataset(root, pre_transform=transforms.Compose([Shift(1)]))) == len(reads) == 3
    assert Shift.calls == calls
    monkeypatch.setattr(Shift, "forward", lambda self, data: data)  # As if its code were edited.
    assert torch.equal(open_dataset(root, pre_transform=transforms.Compose([Shift(1)]))[0].pos, pos)


def test_lambdas_never_share_a_cache(root, cached):
    sets = [open_dataset(root, pre_filter=lambda data, y=y: data.y == y) for y in (0, 1)]
    assert [dataset.names for dataset in sets] == [
        ["train/a/1.npz", "train/a/2.npz"],
        ["train/b/1.npz"],
    ]
    assert sets[1].digests == open_dataset(root).digests[2:]
    assert sets[0].fingerprint != sets[1].fingerprint
    del sets
    gc.collect()
    assert len(cached()) == 1


def test_samples_are_copies_and_subsets_keep_their_names(root):
    dataset = open_dataset(root)
    dataset[0].pos.zero_()
    assert dataset[0].pos.any() and dataset[0].y.dtype == torch.long
    subset = dataset[torch.tensor([2, 0])]
    assert subset.names == ["train/b/1.npz", "train/a/1.npz"] and subset[1:][0].y == 0


def test_pickling_copies_no_data(root):
    dataset = open_dataset(root)[1:]
    pickled = pickle.dumps(dataset)
    assert len(pickled) < dataset[0].pos.nbytes / 4
    assert torch.equal(pickle.loads(pickled)[1].pos, dataset[1].pos)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_loader_workers(root, context):
    dataset = open_dataset(root)
    (batch,) = DataLoader(dataset, 3, num_workers=1, multiprocessing_context=context)
    assert batch.y.tolist() == [0, 0, 1] and batch.origin.shape == (3, 3)
    assert torch.equal(batch.pos, torch.cat([data.pos for data in dataset]))
