import pytest
import torch

from pyg_spectral.models import SM3DClassifier, STSMixerClassifier, STSMixerSegmenter


@pytest.fixture(autouse=True)
def _without_storage():
    with torch.device("meta"):
        yield


def count(*modules):
    return sum(p.numel() for module in modules for p in module.parameters())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 17_140_363),
        ({"variant": "C"}, 17_002_159),
        ({"gsc": False, "scr": False}, 13_338_127),
        ({"scr": False}, 16_946_215),
        ({"gsc": False}, 13_532_275),
        ({"gsc": {"normalize": False}}, 17_121_931),
        ({"scr": {"spatial": None}}, 16_965_259),
        ({"scr": {"sgnet": False}}, 17_139_751),
    ],
    ids=str,
)
def test_sm3d(settings, expected):
    assert count(SM3DClassifier(15, **settings)) == expected


def test_sts_mixer():
    assert count(STSMixerClassifier(20)) == 2_473_924


@pytest.mark.parametrize(
    ("depth", "channels", "millions"),
    [
        (3, 64, 0.62),
        (3, 256, 9.86),
        (3, 512, 39.39),
        (3, 1024, 157.42),
        (2, 128, 1.68),
        (6, 128, 4.84),
    ],
)
def test_sts_mixer_table_6(depth, channels, millions):
    model = STSMixerClassifier(20, depth=depth, channels=channels)
    assert count(model) / 1e6 == pytest.approx(millions, abs=0.01)


def test_the_u_net_is_p4transformers():
    model = STSMixerSegmenter(12, in_channels=3)
    assert (count(model.down), count(model.up, model.head)) == (1_399_776, 758_668)
