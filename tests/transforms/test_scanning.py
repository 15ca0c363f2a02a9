import numpy as np
import torch
from scipy.stats import rankdata
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_spectral import transforms as T


def test_ranks_are_scipys_on_any_scale_and_in_parts():
    x, pos = torch.randint(-300, 300, (1000, 2)).float(), torch.zeros(1000, 3)
    expected = x.clone()
    expected[:, 1] = torch.from_numpy((rankdata(x[:, 1]) - 0.5) / 1000)
    rank = T.RankFeatures([1])
    for gain in 1, 1 / 16, 257:
        assert_close(rank(Data(pos=pos, x=x * torch.tensor([1, gain]))).x, expected)
    parts = [Data(pos=pos[:500], x=half) for half in x.split(500)]
    counts = sum(map(rank.count, parts))
    assert_close(torch.cat([rank.within(part, counts).x for part in parts]), expected)


def test_thinning_spans_its_range_and_keeps_points_with_their_labels():
    data = Data(pos=torch.arange(3000.0).view(-1, 3), y=torch.arange(1000))
    thinned = [T.RandomDensity(0.1)(data) for _ in range(100)]
    sizes = np.array([len(part.y.unique()) for part in thinned])
    assert 100 <= sizes.min() < 130 and 25 < (sizes == 1000).sum() < 55
    assert all(part.pos[:, 0].equal(3.0 * part.y) for part in thinned)


def test_features_change_alike_for_all_points():
    data = Data(pos=torch.zeros(3, 3), x=torch.arange(3.0)[:, None].repeat(1, 500))
    gains = T.RandomFeatures(0.25)(data).x.diff(dim=0)
    assert_close(gains[0], gains[1])
    assert 0.2 < (gains - 1).abs().max() < 0.2501
