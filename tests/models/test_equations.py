import oracles
import pytest
import torch
from clouds import BACKENDS, DTYPES, agree, batch_of, close, perturbed
from models.small import build
from oracles import sm3d

from pyg_spectral.ops import canonical_order

MODES = pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
VARIANTS = pytest.mark.parametrize("variant", ["L", "C"])


def ordered(*shape):
    """Points and two features ``[*shape, channels]``, each cloud or frame in canonical order."""
    pos, x = torch.rand(*shape, 3).double().flatten(0, -2), torch.randn(*shape, 2)
    order = canonical_order(pos, torch.arange(len(pos)) // shape[-1])
    return pos[order].view(*shape, 3), x


def ragged(pos, x):
    """A model's arguments."""
    index = torch.ones(pos.shape[:-1]).nonzero().T
    flat = None if x is None else x.flatten(0, -2), pos.flatten(0, -2)
    return (*flat, index[0]) if pos.dim() == 3 else (*flat, index[1], index[0])


def check(model, oracle, pos, x, dtype, *extra):
    def ours(model, x=None):
        return model(*ragged(pos.to(dtype), x), *extra)

    def theirs(model, x=None):
        return oracle(model, pos, x, *extra).flatten(0, -2)

    # Batch norm over a few rows magnifies rounding.
    tolerance = 3e-3 if dtype == torch.float32 else 1e-7
    agree(ours, theirs, [] if x is None else [x], dtype, perturbed(model, 0.1), tolerance)


@BACKENDS
@DTYPES
@MODES
@VARIANTS
def test_sm3d_classifier(backend, dtype, training, variant):
    model = build(f"classifier-{variant}").train(training)
    with backend():
        check(model, oracles.sm3d_classifier, ordered(5, 67)[0], None, dtype)


@MODES
@pytest.mark.parametrize(("variant", "depth"), [("L", 4), ("C", 3)])
def test_sm3d_segmenter(training, variant, depth):
    model = build(f"segmenter-{variant}", in_channels=2, depth=depth).train(training)
    check(model, oracles.sm3d_segmenter, *ordered(2, 67), torch.float64, torch.tensor([15, 2]))


@MODES
@VARIANTS
def test_sm3d_autoencoder(training, variant):
    model = perturbed(build(f"autoencoder-{variant}", in_channels=2)).double().train(training)
    pos, x = ordered(3, 67)

    def ours(model, x):
        torch.manual_seed(1)
        return torch.stack(model(*ragged(pos, x)))

    targets, patches = ours(model, x.double())[1], sm3d.patches_of(model.encoder.patches, pos)[0]
    hidden = (patches[:, :, None] == targets[:, None]).flatten(3).all(dim=3).any(dim=2)
    assert hidden.sum(dim=1).tolist() == [int(0.6 * 13)] * 3
    assert (hidden == hidden[0]).all() != training

    def theirs(model, x):
        return torch.stack(oracles.sm3d_autoencoder(model, pos, hidden, x))

    agree(ours, theirs, [x], module=model, tolerance=1e-7)


@BACKENDS
@DTYPES
@pytest.mark.parametrize(("frames", "in_channels"), [(4, 0), (5, 2)])
def test_sts_classifier(backend, dtype, frames, in_channels):
    pos, x = ordered(2, frames, 53)
    model = build("sts-classifier", in_channels=in_channels)
    with backend():
        check(model, oracles.sts_classifier, pos, x if in_channels else None, dtype)


@MODES
@pytest.mark.parametrize("in_channels", [0, 2])
def test_sts_segmenter(training, in_channels):
    pos, x = ordered(2, 3, 101)
    model = build("sts-segmenter", in_channels=in_channels).train(training)
    check(model, oracles.sts_segmenter, pos, x if in_channels else None, torch.float64)


def test_segmenter_without_a_category():
    model, (pos, _) = perturbed(build("segmenter-C")).double().eval(), ordered(2, 40)
    got = model(None, pos.flatten(0, 1), batch_of([40, 40]))
    close(got, oracles.sm3d_segmenter(model, pos).flatten(0, 1))
