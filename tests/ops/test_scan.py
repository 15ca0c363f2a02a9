from functools import partial

import pytest
import torch
from clouds import BACKENDS, DTYPES, agree, close
from oracles import stepwise_scan

from pyg_spectral.ops import selective_scan, use_reference


def arguments(batch=2, channels=6, length=19, state=3, forms=(None, None)):
    """``forms`` shapes B and C: None varies by token, 0 by channel, and n has n groups."""
    shapes = {None: (batch, state, length), 0: (channels, state)}
    B, C = (torch.randn(shapes.get(form, (batch, form, state, length))) for form in forms)
    u, z = torch.randn(2, batch, channels, length)
    A, D, bias = -4 * torch.rand(channels, state), torch.randn(channels), torch.rand(channels)
    delta = torch.rand_like(u)
    return {"u": u, "delta": delta, "A": A, "B": B, "C": C, "D": D, "z": z, "delta_bias": bias}


def check(given, dtype=torch.float64, softplus=True, tolerance=None):
    def call(scan, *tensors):
        return scan(**dict(zip(given, tensors, strict=True)), delta_softplus=softplus)

    scans = partial(call, selective_scan), partial(call, stepwise_scan)
    agree(*scans, given.values(), dtype, tolerance=tolerance)


@BACKENDS
@DTYPES
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (3, 17, 33, 5), (2, 131, 7, 16), (1, 16, 129, 17)])
def test_sizes(backend, dtype, sizes):
    with backend():
        check(arguments(*sizes), dtype)


@BACKENDS
@pytest.mark.parametrize("forms", [(1, 1), (2, 2), (2, 3), (None, 6), (0, None), (3, 0), (0, 0)])
def test_forms_of_B_and_C(backend, forms):
    with backend():
        check(arguments(forms=forms))


@BACKENDS
@pytest.mark.parametrize("softplus", [False, True])
@pytest.mark.parametrize("absent", [["D"], ["z"], ["delta_bias"], ["D", "z", "delta_bias"]])
def test_optional_arguments(backend, softplus, absent):
    with backend():
        check({k: v for k, v in arguments().items() if k not in absent}, softplus=softplus)


@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
        lambda x: x.mT.contiguous().mT if x.dim() > 1 else x,
        lambda x: torch.stack([x, x], dim=-1)[..., 1],
        lambda x: x[:1].expand_as(x),
    ],
    ids=["reversed", "channels last", "sliced", "expanded"],
)
def test_any_strides(layout):
    def call(scan, *tensors):
        return scan(*map(layout, tensors), True)

    inputs = arguments(forms=(2, 2)).values()
    agree(partial(call, selective_scan), partial(call, stepwise_scan), inputs)


@DTYPES
@pytest.mark.parametrize("name", ["delta", "z", "A"])
def test_saturated_exponentials(dtype, name):
    given = arguments()
    given[name] = 1e4 * given[name] if name == "A" else 200 * torch.randn_like(given[name])
    check(given, dtype, tolerance=1e-7 if dtype == torch.float64 else None)


def test_small_steps_keep_their_relative_precision():
    u, delta, A, B, C, *_ = (x.double() for x in arguments().values())
    got = selective_scan(*(x.float() for x in (u, delta - 15, A, B, C)), delta_softplus=True)
    close(1e7 * got, 1e7 * stepwise_scan(u, delta - 15, A, B, C, delta_softplus=True), 1e-5)


@pytest.mark.parametrize("name", ["u", "delta", "A", "z"])
def test_nan_is_not_swallowed(name):
    given = arguments()
    given[name].view(-1)[4] = torch.nan
    got = selective_scan(**given, delta_softplus=True)
    assert got.isnan().equal(stepwise_scan(**given, delta_softplus=True).isnan())


@BACKENDS
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_scans_in_float32(backend, dtype):
    given = [x.to(dtype) for x in arguments(length=70).values()]
    with backend(), torch.autocast("cpu", dtype):
        got = selective_scan(*given, True)
    assert got.dtype == dtype
    close(got, stepwise_scan(*(x.double() for x in given), True), torch.finfo(dtype).eps)


@BACKENDS
def test_the_states_are_not_saved(backend):
    given, saved = [x.requires_grad_() for x in arguments(2, 32, 128, 64).values()], {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with backend(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        out = selective_scan(*given, True)
    assert 0 < sum(saved.values()) < out.nbytes * 64 / 4


def test_the_reference_has_second_derivatives():
    given = [x.double().requires_grad_() for x in arguments(1, 2, 3, 2).values()]
    with use_reference():
        assert torch.autograd.gradgradcheck(selective_scan, [*given, True], fast_mode=True)


@pytest.mark.parametrize("sizes", [(0, 4, 5), (2, 4, 0)])
def test_empty_input(sizes):
    assert selective_scan(**arguments(*sizes)).shape == sizes


@pytest.mark.parametrize("name", ["delta", "A", "B", "C", "D", "z", "delta_bias"])
def test_a_wrong_shape_is_named(name):
    given = arguments()
    with pytest.raises(ValueError, match=f"'{name}' must have shape"):
        selective_scan(**{**given, name: given[name][1:]})


def test_groups_must_divide_the_channels():
    with pytest.raises(ValueError, match="4 groups"):
        selective_scan(**arguments(forms=(4, 4)))


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("form", ["by token", "grouped", "by channel"])
def test_complex_rates_and_the_last_state(is_complex, form):
    given = {name: value.double() for name, value in arguments().items()}
    dtype = torch.complex128 if is_complex else torch.float64
    A = given["A"] + 1j * torch.randn(6, 3) if is_complex else given["A"]
    shape = {"by token": (2, 3, 19), "grouped": (2, 2, 3, 19), "by channel": (6, 3)}[form]
    B, C = torch.randn(2, *shape, dtype=dtype)

    def at(matrix, t):
        if form == "by channel":
            return matrix
        return matrix[:, None, :, t] if form == "by token" else matrix[:, [0, 0, 0, 1, 1, 1], :, t]

    step = torch.nn.functional.softplus(given["delta"] + given["delta_bias"][:, None])
    state, outputs = 0, []
    for t in range(19):
        size, value = step[:, :, t, None], given["u"][:, :, t, None]
        state = (size * A).exp() * state + size * value * at(B, t)
        outputs.append((state * at(C, t)).sum(dim=2).real * (1 + is_complex))
    expected = torch.stack(outputs, dim=2) + given["D"][:, None] * given["u"]

    if is_complex and form != "by channel":  # mamba-ssm interleaves the two parts.
        B, C = (torch.view_as_real(matrix).flatten(-2) for matrix in (B, C))
    given |= {"A": A, "B": B, "C": C}
    y, last = selective_scan(*given.values(), True, True)
    close(y, expected * torch.nn.functional.silu(given["z"]))
    torch.testing.assert_close(last, state)
