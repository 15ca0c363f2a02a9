import copy
import pickle

import pytest
import torch
from clouds import DEGENERATE, batch_of, close, dyadic, perturbed, shuffle_within
from models.small import SMALL, build

pytestmark = pytest.mark.parametrize("name", SMALL)


def make(name, dtype=torch.float64, in_channels=2):
    return perturbed(build(name, in_channels=in_channels), 0.1).to(dtype).eval()


def sample(pos, dtype=torch.float64):
    return torch.randn(len(pos), 2).to(dtype), pos.to(dtype), torch.randint(3, (len(pos),))


def run(name, model, x, pos, time, batch=None):
    out = model(x, pos, time, batch) if name.startswith("sts") else model(x, pos, batch)
    return torch.cat(out, dim=1) if name.startswith("autoencoder") else out


def test_batch_independence(name):
    model, sizes = make(name), [70, 1, 5, 101, 70]
    samples = [sample(torch.rand(size, 3) * (1 + i / 4) + i) for i, size in enumerate(sizes)]
    together = run(name, model, *map(torch.cat, zip(*samples, strict=True)), batch_of(sizes))
    close(together, torch.cat([run(name, model, *own) for own in samples]), 1e-7)


@pytest.mark.parametrize("cloud", DEGENERATE)
def test_order_independence(name, cloud):
    model, pos = make(name, torch.float32), torch.cat([DEGENERATE[cloud](), torch.rand(50, 3)])
    given, batch = sample(pos, torch.float32), batch_of([len(pos) - 50, 50])
    order, out = shuffle_within(batch), run(name, model, *given, batch)
    shuffled = run(name, model, *(part[order] for part in given), batch)
    close(shuffled, out[order] if "segmenter" in name else out, 1e-5)


def test_repeatability_and_copies(name):
    model, given = make(name), sample(torch.rand(60, 3))
    twins = model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), make(name)
    twins[-1].load_state_dict(model.state_dict())
    state, out = torch.get_rng_state(), run(name, model, *given)
    assert torch.get_rng_state().equal(state)
    torch.manual_seed(5)
    assert all(run(name, twin, *given).equal(out) for twin in twins)


@pytest.mark.parametrize("cloud", DEGENERATE)
def test_degenerate_input_is_finite(name, cloud):
    model = build(name).train()
    out = run(name, model, None, *sample(DEGENERATE[cloud](), torch.float32)[1:])
    out.sin().sum().backward()
    tensors = out, *model.buffers(), *(p.grad for p in model.parameters())
    assert all(tensor.isfinite().all() for tensor in tensors)


def test_autocast(name):
    model, given = make(name, torch.float32), sample(torch.rand(120, 3), torch.float32)
    batch = batch_of([50, 70])
    expected = run(name, model, *given, batch)
    with torch.autocast("cpu", torch.bfloat16):
        close(run(name, model, *given, batch), expected, 0.08)
        out = run(name, model.train(), *given, batch)
    out.sin().sum().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())


def test_float64_coordinates_in_a_float32_model(name):
    model, (x, pos, time) = make(name, torch.float32), sample(dyadic(60, 3), torch.float32)
    # STS-Mixer and SpectralUNet see displacements only; SM3D embeds the positions themselves.
    offset = 2.0**22 if name.startswith(("sts", "scan")) else 0
    close(run(name, model, x, pos.double() + offset, time), run(name, model, x, pos, time))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"pos": torch.full((4, 3), torch.nan)}, "NaN"),
        ({"pos": torch.full((4, 3), -torch.inf)}, "infinite"),
        ({"pos": torch.rand(4, 2)}, r"'pos' must have shape \[points, 3\]"),
        ({"pos": torch.rand(1, 4, 3)}, "'pos' must have shape"),
        ({"x": None}, "'x' must have shape"),
        ({"x": torch.rand(4, 3)}, "'x' must have shape"),
        ({"batch": torch.tensor([0, 1, 0, 1])}, "sorted"),
        ({"batch": torch.tensor([0, 0, 2, 2])}, "Sample 1 .* no points"),
        ({"x": torch.rand(0, 2), "pos": torch.rand(0, 3), "time": batch_of([0])}, "no points"),
    ],
)
def test_mistakes_are_named(name, mistake, cause):
    given = dict(zip(("x", "pos", "time"), sample(torch.rand(4, 3), torch.float32), strict=True))
    with pytest.raises(ValueError, match=cause):
        run(name, build(name, in_channels=2), **{**given, **mistake})
