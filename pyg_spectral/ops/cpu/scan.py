"""The selective scan, with channels in the vector lanes and the state in the nearest cache.

The state has the precision of ``A``. The sequences ``u``, ``delta`` and ``z`` may be bfloat16.
"""

from typing import Any

from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.exponentials import LOG2_E, exp2, sigmoid, softplus
from pyg_spectral.ops.cpu.runtime import Kernel, accumulate_whole, blocks, helper, scratch
from pyg_spectral.ops.cpu.simd import LANES, full, lane_sum, load, load_whole, store, store_whole

# A task's channels share one sum across lanes for the gradients of B and C.
_SPAN = 8 * LANES


@helper
def _locate(task: int, u: ndarray) -> tuple[int, int, int, int, int]:
    """A task's sequence, group and span, with the span's channels."""
    spans = (u.shape[3] + _SPAN - 1) // _SPAN
    span, rest = task % spans, task // spans
    channels = span * _SPAN, min((span + 1) * _SPAN, u.shape[3])
    return rest // u.shape[2], rest % u.shape[2], span, channels[0], channels[1]


@helper
def _step_size(raw: Any, use_softplus: bool) -> Any:
    return softplus(raw) if use_softplus else raw


@Kernel
def _forward(
    task: int,
    u: ndarray,
    delta: ndarray,
    A: ndarray,
    B: ndarray,
    C: ndarray,
    D: ndarray,
    z: ndarray,
    bias: ndarray,
    use_softplus: bool,
    out: ndarray,
) -> None:
    b, g, _, first, last = _locate(task, u)
    size = A.shape[1]
    state, rates = scratch(A, _SPAN // LANES * size), scratch(A, _SPAN // LANES * size)
    for c in range(first, last, LANES):
        for n in range(size):
            store_whole(rates, ((c - first) // LANES * size + n, 0), load(A, (g, n, c)) * LOG2_E)
    for t in range(u.shape[1]):
        for c in range(first, last, LANES):
            at, base = (b, t, g, c), (c - first) // LANES * size
            step = _step_size(load(delta, at) + load(bias, (g, c)), use_softplus)
            drive, y = step * load(u, at), load(D, (g, c)) * load(u, at)
            for n in range(size):
                decay = exp2(step * load_whole(rates, (base + n, 0)), delta)
                h = decay * load_whole(state, (base + n, 0)) + drive * B[b, t, g, n]
                store_whole(state, (base + n, 0), h)
                y += h * C[b, t, g, n]
            if z.size:
                y *= load(z, at) * sigmoid(load(z, at))
            store(out, at, y)


@Kernel
def _backward(
    task: int,
    grad: ndarray,
    u: ndarray,
    delta: ndarray,
    A: ndarray,
    B: ndarray,
    C: ndarray,
    D: ndarray,
    z: ndarray,
    bias: ndarray,
    use_softplus: bool,
    grad_u: ndarray,
    grad_delta: ndarray,
    grad_z: ndarray,
    grad_A: ndarray,
    grad_BC: ndarray,
    grad_D_bias: ndarray,
) -> None:
    """Replays 16 channels forward, keeping their states, then walks back through them."""
    b, g, span, first, last = _locate(task, u)
    length, size = u.shape[1], A.shape[1]
    states, decays = scratch(A, (length + 1) * size), scratch(A, length * size)
    sum_B, sum_C = scratch(A, length * size), scratch(A, length * size)
    steps, grad_y, inputs, slopes = (
        scratch(A, length),
        scratch(A, length),
        scratch(A, length),
        scratch(A, length),
    )
    gate_slopes = scratch(A, length)
    rates, carry, sum_A = scratch(A, size), scratch(A, size), scratch(A, size)
    for c in range(first, last, LANES):
        skip = load(D, (g, c))
        for n in range(size):
            store_whole(rates, (n, 0), load(A, (g, n, c)))
            store_whole(carry, (n, 0), full(A, 0))
            store_whole(sum_A, (n, 0), full(A, 0))
        # These rows lie far apart. A loop of their own lets their cache misses overlap.
        for t in range(length):
            at = (b, t, g, c)
            raw = load(delta, at) + load(bias, (g, c))
            store_whole(steps, (t, 0), _step_size(raw, use_softplus))
            store_whole(slopes, (t, 0), sigmoid(raw) if use_softplus else full(A, 1))
            store_whole(inputs, (t, 0), load(u, at))
            dy = load(grad, at)
            if z.size:
                gate = load(z, at)
                opening = sigmoid(gate)
                store_whole(gate_slopes, (t, 0), dy * opening * (1 + gate * (1 - opening)))
                dy *= gate * opening
            store_whole(grad_y, (t, 0), dy)
        for t in range(length):
            step, dy = load_whole(steps, (t, 0)), load_whole(grad_y, (t, 0))
            drive, y = step * load_whole(inputs, (t, 0)), skip * load_whole(inputs, (t, 0))
            doublings = step * LOG2_E
            for n in range(size):
                i = t * size + n
                decay = exp2(doublings * load_whole(rates, (n, 0)), delta)
                h = decay * load_whole(states, (i, 0)) + drive * B[b, t, g, n]
                store_whole(decays, (i, 0), decay)
                store_whole(states, (i + size, 0), h)
                accumulate_whole(sum_C, (i, 0), h * dy)
                y += h * C[b, t, g, n]
            if z.size:
                store(grad_z, (b, t, g, c), load_whole(gate_slopes, (t, 0)) * y)
        sum_D = sum_bias = full(A, 0)
        for t in range(length - 1, -1, -1):
            step, dy, value = (
                load_whole(steps, (t, 0)),
                load_whole(grad_y, (t, 0)),
                load_whole(inputs, (t, 0)),
            )
            drive = step * value
            d_drive = d_step = full(A, 0)
            for n in range(size):
                i = t * size + n
                dh = load_whole(carry, (n, 0)) + dy * C[b, t, g, n]
                accumulate_whole(sum_B, (i, 0), dh * drive)
                d_drive += dh * B[b, t, g, n]
                dh *= load_whole(decays, (i, 0))
                store_whole(carry, (n, 0), dh)
                d_exponent = dh * load_whole(states, (i, 0))
                d_step += d_exponent * load_whole(rates, (n, 0))
                accumulate_whole(sum_A, (n, 0), d_exponent * step)
            d_raw = (d_step + d_drive * value) * load_whole(slopes, (t, 0))
            store(grad_u, (b, t, g, c), d_drive * step + dy * skip)
            store(grad_delta, (b, t, g, c), d_raw)
            sum_D, sum_bias = sum_D + dy * value, sum_bias + d_raw
        for n in range(size):
            store(grad_A, (b, g, n, c), load_whole(sum_A, (n, 0)))
        store(grad_D_bias, (0, b, g, c), sum_D)
        store(grad_D_bias, (1, b, g, c), sum_bias)
    for t in range(length):
        for n in range(size):
            grad_BC[0, span, b, t, g, n] = lane_sum(load_whole(sum_B, (t * size + n, 0)))
            grad_BC[1, span, b, t, g, n] = lane_sum(load_whole(sum_C, (t * size + n, 0)))


def _tasks(u: Tensor) -> int:
    return u.size(0) * u.size(2) * blocks(u.size(3), _SPAN)


def scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    z: Tensor,
    bias: Tensor,
    softplus: bool,
) -> list[Tensor]:
    out = u.new_empty(u.shape)
    _forward(_tasks(u), u.numel() * A.size(2), u, delta, A.mT, B, C, D, z, bias, softplus, out)
    return [out]


def scan_backward(
    grad: Tensor,
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    z: Tensor,
    bias: Tensor,
    softplus: bool,
) -> list[Tensor]:
    grad_u, grad_delta, grad_z = (x.new_empty(x.shape) for x in (u, delta, z))
    grad_A = A.new_empty(u.size(0), *A.mT.shape)
    grad_BC = A.new_empty(2, blocks(u.size(3), _SPAN), *B.shape)
    grad_D_bias = A.new_empty(2, u.size(0), *D.shape)
    _backward(
        *(_tasks(u), u.numel() * A.size(2), grad, u, delta, A.mT, B, C, D, z, bias, softplus),
        *(grad_u, grad_delta, grad_z, grad_A, grad_BC, grad_D_bias),
    )
    grad_B, grad_C, grad_D, grad_bias = (parts.sum(dim=0) for parts in (*grad_BC, *grad_D_bias))
    grad_A = grad_A.sum(dim=0).mT.contiguous()
    return [grad_u, grad_delta, grad_A, grad_B, grad_C, grad_D, grad_z, grad_bias]
