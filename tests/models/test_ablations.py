"""SM3D's Tables V to VIII and STS-Mixer's Tables 3 to 7."""

import oracles
import pytest
import torch
from clouds import close, perturbed
from models.small import build
from models.test_equations import ordered, ragged

from pyg_spectral import nn

SM3D = [
    {"gsc": False, "scr": False},
    {"gsc": False},
    {"scr": False},
    {"gsc": {"normalize": False}},
    {"gsc": {"weighting": "uniform"}},
    *({"gsc": {"operator": operator}} for operator in (None, "identity", "lowpass")),
    *({"gsc": {"k": k}} for k in (3, 8)),
    {"scr": {"spatial": None}},
    *({"scr": {part: False}} for part in ("spectral", "sgnet", "shuffle")),
    *({"scr": {"basis": basis}} for basis in ("low", "random")),
]
STS = [
    {"spectral": False, "bands": [0]},
    {"shared_attention": True, "mix_bands": False},
    {"spectral": False},
    {"mix_bands": False},
    {"shared_attention": True},
    *({"bands": bands} for bands in ([0], [1], [2], [1, 2], [0, 2], [0, 1])),
    *({"cuts": cuts} for cuts in ((2, 10), (6, 14))),
    {"depth": 1},
    {"channels": 6},
    {"k": 6},
]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *(("classifier-L", settings) for settings in SM3D),
        ("classifier-C", {"scr": {"k": 8}}),
        ("classifier-C", {"scr": {"spectral": False}}),
        ("classifier-C", {"scr": {"k": 4, "learned_filter": True}, "pool_channels": 11}),
        ("classifier-L", {"scr": {"learned_filter": True}}),
        *(("sts-classifier", settings) for settings in STS),
    ],
    ids=str,
)
def test_ablation(name, settings):
    full, model = (perturbed(build(name, **s)).double().eval() for s in ({}, settings))
    with torch.no_grad():
        weights = full.state_dict()
        for key, value in model.state_dict().items():
            if key in weights and weights[key].shape == value.shape:
                value.copy_(weights[key])
    is_video = name.startswith("sts")
    pos = ordered(2, 3, 40)[0] if is_video else ordered(2, 40)[0]
    out = model(*ragged(pos, None))
    assert (out - full(*ragged(pos, None))).abs().max() > 1e-7
    if settings != {"scr": {"basis": "random"}}:
        close(out, (oracles.sts_classifier if is_video else oracles.sm3d_classifier)(model, pos))
    out.sin().sum().backward()
    assert [key for key, p in model.named_parameters() if p.grad is None or not p.grad.any()] == []


def test_any_layer_can_stand_in():
    model = build("classifier-L", gsc=nn.STAttentionConv, scr=lambda width: nn.GSCConv(width, k=3))
    assert [(block.gsc.channels, block.scr.channels) for block in model.encoder.blocks] == [
        (18, 36)
    ] * 2
    model.eval()(None, torch.rand(40, 3)).sin().sum().backward()
    assert all(p.grad.any() for p in model.parameters())
