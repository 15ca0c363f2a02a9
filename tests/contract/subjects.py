"""Every public layer and model. One line here puts a new one through the whole contract."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
from clouds import batch_of, perturbed
from models.small import SMALL
from torch_geometric.nn import MessagePassing

from pyg_spectral import models, nn

WIDTH = 12


def features(*shape):
    return torch.randn(*shape, WIDTH)


def halves(points):
    return batch_of([points // 2 - 3, points - points // 2 + 3])


def cloud(points):
    return features(points), torch.rand(points, 3), halves(points)


def graph(points):
    return features(points), None, torch.rand(points, 3), halves(points)


def video(points):
    return features(points), torch.rand(points, 3), torch.randint(2, (points,)), halves(points)


def bands(points):
    return features(points, 3).flatten(1), torch.rand(points, 3, 3), halves(points)


def tokens(points):
    return features(2, points // 4), torch.rand(2, points // 4, 3)


def small(name, **settings):
    return lambda width: SMALL[name](in_channels=width, **settings)


class Subject(NamedTuple):
    make: Callable  # From the input's width, which may be -1, to the module.
    inputs: Callable  # From a number of points to the arguments of a call.
    exports: bool = False
    lazy: bool = True

    def build(self):
        return perturbed(self.make(WIDTH), 0.1).eval()


SUBJECTS = {
    "Linear": Subject(lambda c: nn.Linear(c, 5), lambda n: (features(n),), True),
    "PointMLP": Subject(lambda c: nn.PointMLP([c, 7, 5]), lambda n: (features(n),), True),
    "SpectralGate": Subject(nn.SpectralGate, lambda n: (features(n),), True),
    "GSCConv": Subject(nn.GSCConv, graph, True),
    "SCRChebConv": Subject(lambda c: nn.SCRChebConv(c, k=5), graph, True),
    "SCRChebConv-filter": Subject(
        lambda c: nn.SCRChebConv(c, k=5, learned_filter=True), graph, True
    ),
    "SCREigenConv-filter": Subject(lambda c: nn.SCREigenConv(c, k=5, learned_filter=True), graph),
    "SCREigenConv": Subject(lambda c: nn.SCREigenConv(c, k=5), graph),
    "STAttentionConv": Subject(lambda c: nn.STAttentionConv(c, heads=3), graph, True),
    "P4DConv": Subject(lambda c: nn.P4DConv(c, 7, 0.5, 5), graph),
    "P4DConv-MLP": Subject(lambda c: nn.P4DConv(c, [5, 7], 0.5, 5, 3, "sum"), graph),
    "PatchEmbedding": Subject(lambda c: nn.PatchEmbedding(6, c, 5, 4, 3), cloud, True),
    "BiMamba": Subject(lambda c: nn.BiMamba(c, 3), lambda n: tokens(n)[:1], True),
    "SM3DBlock": Subject(lambda c: nn.SM3DBlock(c, state_size=3), tokens),
    "FrequencyAwareAttention": Subject(nn.FrequencyAwareAttention, bands, True),
    "FrequencyMixingMLP": Subject(nn.FrequencyMixingMLP, lambda n: bands(n)[:1], True),
    "STSMixerBlock": Subject(nn.STSMixerBlock, bands, True),
    "FeaturePropagation": Subject(
        lambda c: nn.FeaturePropagation(c, c, [7, 5]), lambda n: (*cloud(n // 2), *cloud(n)), True
    ),
    "EdgeRefinement": Subject(lambda c: nn.EdgeRefinement(c, 8), lambda n: tokens(n) + tokens(n)),
    "SM3DEncoder": Subject(lambda c: models.SM3DEncoder("L", c, 6, 1, 5, 4, 3, 2), cloud),
    "SM3DClassifier-L": Subject(small("classifier-L"), cloud),
    "SM3DClassifier-C": Subject(small("classifier-C", pool_channels=7), cloud, True),
    "SM3DSegmenter": Subject(small("segmenter-C"), cloud),
    "SM3DAutoencoder": Subject(small("autoencoder-C"), cloud),
    "SpectralUNet": Subject(small("scan-segmenter"), cloud, lazy=False),
    "STSMixerEncoder": Subject(lambda c: models.STSMixerEncoder(c, 1), video, lazy=False),
    "STSMixerClassifier": Subject(small("sts-classifier"), video),
    "STSMixerSegmenter": Subject(small("sts-segmenter"), video),
}


def kind(name):
    public = name.partition("-")[0]
    return getattr(nn, public, None) or getattr(models, public)


def each(wanted=lambda name: True):
    names = [name for name in SUBJECTS if wanted(name)]
    return pytest.mark.parametrize("subject", [SUBJECTS[name] for name in names], ids=names)


EVERYTHING = each()
LAYERS = each(lambda name: kind(name).__name__ in nn.__all__)
MODELS = each(lambda name: kind(name).__name__ in models.__all__)
GRAPH_LAYERS = each(lambda name: issubclass(kind(name), MessagePassing))


def first(result):
    """The features or logits, where a module returns more."""
    return result[0] if isinstance(result, tuple) else result
