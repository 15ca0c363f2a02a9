import pickle

import pytest
import torch

from pyg_spectral.datasets import ProceduralActions, ProceduralShapes, open_dataset


@pytest.mark.parametrize("root", ["procedural:shapes", "procedural:actions"])
def test_samples_depend_on_split_and_index_alone(root):
    train = open_dataset(root, size=24)
    assert [int(data.y) for data in train] == [i % train.num_classes for i in range(24)]
    train[3].pos.zero_()
    assert torch.equal(train[3].pos, open_dataset(root, size=4)[3].pos)
    for other in (open_dataset(root, "test", size=24), open_dataset(root, size=24, seed=1)):
        assert not torch.equal(train[3].pos, other[3].pos)
        assert other.fingerprint != train.fingerprint
    assert len(pickle.dumps(train)) < 4000
    assert torch.equal(pickle.loads(pickle.dumps(train))[3].pos, train[3].pos)
    assert "y" not in open_dataset(root, task="pretraining", size=1)[0]


def test_shape_parts():
    shapes = ProceduralShapes(task="segmentation", size=8, num_points=301)
    assert all(data.pos.shape == (301, 3) and data.y.shape == (301,) for data in shapes)
    assert torch.cat([data.y for data in shapes]).unique().tolist() == shapes.label_values
    table = shapes[shapes.names.index("table_0007")]
    top, legs = (table.pos[table.y == shapes.classes.index(p), 1] for p in ("slab", "rod"))
    assert top.min() > legs.median()


def test_actions_move_the_right_limb_the_right_way():
    videos = ProceduralActions(task="segmentation", size=12, frames=6, num_points=200)
    lengths = {int(data.time.max()) + 1 for data in videos}
    assert len(lengths) > 1 and lengths <= {6, 7, 8, 9}

    def rise(data, part):
        height = data.pos[:, 1].view(-1, 200)[:, data.y[:200] == videos.classes.index(part)]
        return round(float(height[-1].mean() - height[0].mean()) / 0.55)

    rises = [(rise(data, "left arm"), rise(data, "right arm")) for data in videos[:6]]
    assert rises == [(1, 0), (-1, 0), (1, 1), (-1, -1), (0, 0), (0, 0)]
