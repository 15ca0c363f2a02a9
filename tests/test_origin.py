"""A cloud's float64 origin, on the way to a device without float64."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

from pyg_spectral import read

POINTS = np.array([[4.5e6 + 0.125, 5e5, 3], [4.5e6 + 1, 5e5 + 2, 4]])


class Apple(TorchFunctionMode):
    """Takes tensors to the meta device in place of "mps", and refuses float64 as that does."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ == "to" and (kwargs or {}).get("device") == "mps":
            if args[0].dtype == torch.float64:
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
            return args[0].to("meta")
        return func(*args, **(kwargs or {}))


@pytest.fixture
def cloud(tmp_path):
    np.save(tmp_path / "far.npy", POINTS)
    return read(tmp_path / "far.npy")


WAYS = {
    "read": lambda data: data,
    "cloned": lambda data: copy.deepcopy(data.clone()),
    "pickled": lambda data: pickle.loads(pickle.dumps(data)),
    "batched": lambda data: Batch.from_data_list([data, data]),
    "unbatched": lambda data: Batch.from_data_list([data, data])[1],
    "worker": lambda data: next(iter(DataLoader([data, data], 2, num_workers=1))),
}


@pytest.mark.parametrize("way", WAYS)
def test_data_moves_and_the_origin_keeps_its_precision(cloud, way):
    pos, data = cloud.pos, WAYS[way](cloud)
    with Apple():
        moved = data.to("mps")
    assert moved.pos.is_meta and moved.origin.dtype == torch.float64
    restored = pos + moved.origin[0]
    assert type(restored) is torch.Tensor and np.array_equal(restored, POINTS)


def test_other_devices_get_the_origin(cloud):
    assert cloud.to("meta").origin.is_meta


def test_a_saved_cloud_loads_safely_without_this_package(cloud):
    torch.save(cloud.to_dict(), file := io.BytesIO())
    assert b"pyg_spectral" not in file.getvalue()
    file.seek(0)
    assert torch.load(file, weights_only=True)["origin"].equal(cloud.origin)
