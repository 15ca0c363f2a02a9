"""The graph layers under test, each with its equations on a given graph."""

from functools import partial

import pytest
import torch
from clouds import perturbed
from oracles import sm3d, sts

from pyg_spectral import nn

WIDTH = 12
LAYERS = {
    "GSC": (partial(nn.GSCConv, WIDTH), sm3d.gsc_on_graph),
    "SCR-C": (partial(nn.SCRChebConv, WIDTH, k=5), sm3d.scr_on_graph),
    "SCR-L": (partial(nn.SCREigenConv, WIDTH, k=5), sm3d.scr_on_graph),
    "attention": (partial(nn.STAttentionConv, WIDTH, heads=3), sts.st_attention_on_graph),
    "P4D": (partial(nn.P4DConv, WIDTH, WIDTH, 0.5, 5), sts.p4d_on_graph),
    "P4D-MLP": (partial(nn.P4DConv, WIDTH, [7, WIDTH], 0.5, 5, 3, "sum"), sts.p4d_on_graph),
}
EACH_LAYER = pytest.mark.parametrize("name", LAYERS)
EACH_GRAPH = pytest.mark.parametrize("given", [False, True], ids=["own graph", "given graph"])


def build(name, dtype=torch.float64, **settings):
    return perturbed(LAYERS[name][0](**settings)).to(dtype).eval()


def inputs(nodes=25, dtype=torch.float64, dimensions=3):
    return torch.randn(nodes, WIDTH).to(dtype), torch.rand(nodes, dimensions).to(dtype)
