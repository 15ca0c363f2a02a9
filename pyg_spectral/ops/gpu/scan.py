"""The selective scan. A program walks one sequence with a [state, channels] tile in registers.

Time is cut into unrolled chunks, whose loads are issued together. The backward pass first notes
each chunk's opening state in a launch of its own, then replays the chunks from last to first.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from pyg_spectral.ops.gpu.runtime import launch

# A warp holds 16 x 16 states, 8 a thread. So a chunk's states fit in registers, and at the usual
# state size both sums, over states and over channels, stay inside one warp. Chunks of 8 spill.
_SPAN, _CHUNK = tl.constexpr(16), tl.constexpr(4)
_STATES_PER_WARP = 16
_ENDLESS = tl.constexpr(2**31 - 1)
# Known multiples would make Triton vectorise loads, and then move tiles between layouts.
_kernel = triton.jit(do_not_specialize=["length", "groups", "channels", "size"])


@triton.jit
def _locate(
    length: tl.tensor, groups: tl.tensor, channels: tl.tensor, size: tl.tensor, STATES: tl.constexpr
) -> tl.tuple:
    """Where this program's share of each kind of tensor lies, as (offsets, stride, rows).

    The stride leads to the next row, and a spare lane has no rows. Rows are steps for sequences
    of channels or of states. Tensors shaped like D or A have a row for each chunk or sequence.
    """
    program, spans = tl.program_id(0).to(tl.int64), tl.cdiv(channels, _SPAN)
    span, group, b = program % spans, program // spans % groups, program // spans // groups
    c, n = span * _SPAN + tl.arange(0, _SPAN)[None, :], tl.arange(0, STATES)[:, None]
    rows_c, rows_n = tl.where(c < channels, _ENDLESS, 0), tl.where(n < size, _ENDLESS, 0)
    row, width = b * length * groups + group, groups.to(tl.int64) * channels
    by_channel = (row * channels + c, width, tl.minimum(rows_c, length))
    by_state = (row * size + n, groups.to(tl.int64) * size, tl.minimum(rows_n, length))
    vector = (group * channels + c, width, rows_c)
    matrix = ((group * size + n) * channels + c, width * size, tl.minimum(rows_c, rows_n))
    return b, span, by_channel, by_state, vector, matrix


@triton.jit
def _load(x: tl.tensor, where: tl.tuple, t: tl.tensor) -> tl.tensor:
    offsets, stride, rows = where
    return tl.load(x + offsets + t * stride, t < rows, 0.0).to(tl.float32)


@triton.jit
def _store(x: tl.tensor, where: tl.tuple, t: tl.tensor, value: tl.tensor) -> None:
    offsets, stride, rows = where
    tl.store(x + offsets + t * stride, value, t < rows)


@triton.jit
def _load_chunk(x: tl.tensor, where: tl.tuple, start: tl.tensor) -> tl.tuple:
    rows: tl.tuple = ()
    for i in tl.static_range(_CHUNK):
        rows += (_load(x, where, start + i),)
    return rows


@triton.jit
def _step_size(raw: tl.tensor, real: tl.tensor, SOFTPLUS: tl.constexpr) -> tl.tensor:
    """Zero past the sequence's end, which leaves the state as it is."""
    if SOFTPLUS:
        small = tl.exp(-tl.abs(raw))
        rounded = 1 + small
        # The last term restores what that sum rounded away.
        raw = tl.maximum(raw, 0.0) + (tl.log(rounded) - (rounded - 1 - small) / rounded)
    return tl.where(real, raw, 0.0)


@_kernel
def _forward(
    inputs: tl.tuple,
    out: tl.tensor,
    length: tl.tensor,
    groups: tl.tensor,
    channels: tl.tensor,
    size: tl.tensor,
    STATES: tl.constexpr,
    GATED: tl.constexpr,
    SOFTPLUS: tl.constexpr,
    NOTE_STATES: tl.constexpr,
) -> None:
    """Writes the outputs, or with ``NOTE_STATES`` each chunk's opening state."""
    u, delta, A, B, C, D, z, bias = inputs
    b, _, by_channel, by_state, vector, matrix = _locate(length, groups, channels, size, STATES)
    rates, skip, shift = _load(A, matrix, 0), _load(D, vector, 0), _load(bias, vector, 0)
    h = tl.zeros((STATES, _SPAN), tl.float32)
    for start in range(0, length, _CHUNK):
        values = _load_chunk(u, by_channel, start)
        deltas = _load_chunk(delta, by_channel, start)
        if NOTE_STATES:
            _store(out, matrix, b * tl.cdiv(length, _CHUNK) + start // _CHUNK, h)
        elif GATED:
            gates = _load_chunk(z, by_channel, start)
        for i in tl.static_range(_CHUNK):
            t = start + i
            step = _step_size(deltas[i] + shift, t < length, SOFTPLUS)
            h = tl.exp(step * rates) * h + step * values[i] * _load(B, by_state, t)
            if not NOTE_STATES:
                y = tl.sum(h * _load(C, by_state, t), 0, True) + skip * values[i]
                if GATED:
                    y *= gates[i] * tl.sigmoid(gates[i])
                _store(out, by_channel, t, y)


@_kernel
def _backward(
    inputs: tl.tuple,
    rest: tl.tuple,
    length: tl.tensor,
    groups: tl.tensor,
    channels: tl.tensor,
    size: tl.tensor,
    STATES: tl.constexpr,
    GATED: tl.constexpr,
    SOFTPLUS: tl.constexpr,
) -> None:
    u, delta, A, B, C, D, z, bias = inputs
    grad, openings, grad_u, grad_delta, grad_z, grad_A, grad_BC, grad_D, grad_bias = rest
    b, span, by_channel, by_state, vector, matrix = _locate(length, groups, channels, size, STATES)
    rates, skip, shift = _load(A, matrix, 0), _load(D, vector, 0), _load(bias, vector, 0)
    # A tile's columns collect a chunk's gradients of B, then of C, and are stored at once.
    column, chunks = tl.arange(0, 2 * _CHUNK)[None, :], tl.cdiv(length, _CHUNK)
    part_size = (tl.num_programs(0) // tl.cdiv(channels, _SPAN)).to(tl.int64) * length * size
    grad_BC += (2 * span + column // _CHUNK) * part_size
    dh, sum_A = tl.zeros_like(rates), tl.zeros_like(rates)
    sum_D, sum_bias = tl.zeros_like(skip), tl.zeros_like(skip)
    for done in range(chunks):
        chunk = chunks - 1 - done
        start = chunk * _CHUNK
        values = _load_chunk(u, by_channel, start)
        deltas = _load_chunk(delta, by_channel, start)
        states: tl.tuple = (_load(openings, matrix, b * chunks + chunk),)
        for i in tl.static_range(_CHUNK):
            step = _step_size(deltas[i] + shift, start + i < length, SOFTPLUS)
            inflow = step * values[i] * _load(B, by_state, start + i)
            states += (tl.exp(step * rates) * states[i] + inflow,)
        d_BC = tl.zeros((STATES, 2 * _CHUNK), tl.float32)
        for i in tl.static_range(_CHUNK - 1, -1, -1):
            t, value, h = start + i, values[i], states[i + 1]
            step = _step_size(deltas[i] + shift, t < length, SOFTPLUS)
            B_t, C_t = _load(B, by_state, t), _load(C, by_state, t)
            dy = _load(grad, by_channel, t)
            if GATED:
                gate = _load(z, by_channel, t)
                opening, y = tl.sigmoid(gate), tl.sum(h * C_t, 0, True) + skip * value
                _store(grad_z, by_channel, t, dy * y * opening * (1 + gate * (1 - opening)))
                dy *= gate * opening
            dh += dy * C_t
            d_BC = tl.where(column == i, tl.sum(dh * (step * value), 1, True), d_BC)
            d_BC = tl.where(column == _CHUNK + i, tl.sum(h * dy, 1, True), d_BC)
            d_drive = tl.sum(dh * B_t, 0, True)
            dh *= tl.exp(step * rates)
            d_exponent = dh * states[i]
            d_raw = tl.sum(d_exponent * rates, 0, True) + d_drive * value
            if SOFTPLUS:
                d_raw *= tl.sigmoid(deltas[i] + shift)
            _store(grad_u, by_channel, t, d_drive * step + dy * skip)
            _store(grad_delta, by_channel, t, d_raw)
            sum_A += d_exponent * step
            sum_D += dy * value
            sum_bias += d_raw
        _store(grad_BC, by_state, start + column % _CHUNK, d_BC)
    _store(grad_A, matrix, b, sum_A)
    _store(grad_D, vector, b, sum_D)
    _store(grad_bias, vector, b, sum_bias)


class _Plan:
    """The inputs as the kernels read them, and the launch that covers them."""

    def __init__(self, *inputs: Any) -> None:
        u, delta, A, B, C, D, z, bias, softplus = inputs
        batch, length, groups, channels = u.shape
        self.inputs = tuple(x.contiguous() for x in (u, delta, A.mT, B, C, D, z, bias))
        self.spans = triton.cdiv(channels, _SPAN.value)
        self.programs, self.device = batch * groups * self.spans, u.device
        states = triton.next_power_of_2(max(2, A.size(2)))
        self.warps = triton.cdiv(states, _STATES_PER_WARP)
        self.settings = length, groups, channels, A.size(2), states, z.numel() > 0, softplus

    def run(self, kernel: Any, tensors: Any, *flags: bool) -> None:
        arguments = self.inputs, tensors, *self.settings, *flags
        launch(kernel, self.programs, self.device, *arguments, warps=self.warps)


def scan(u: Tensor, *rest: Any) -> list[Tensor]:
    out = u.new_empty(u.shape)
    _Plan(u, *rest).run(_forward, out, False)
    return [out]


def scan_backward(grad: Tensor, *inputs: Any) -> list[Tensor]:
    plan = _Plan(*inputs)
    u, delta, A, B, _, D, z, _ = plan.inputs
    openings = A.new_empty(len(u), triton.cdiv(u.size(1), _CHUNK.value), *A.shape)
    plan.run(_forward, openings, True)
    grad_u, grad_delta, grad_z = (x.new_empty(x.shape) for x in (u, delta, z))
    # Programs that share an input each write a part of its gradient.
    grad_A, grad_BC = A.new_empty(len(u), *A.shape), B.new_empty(plan.spans, 2, *B.shape)
    grad_D, grad_bias = D.new_empty(2, len(u), *D.shape)
    grads = grad_u, grad_delta, grad_z, grad_A, grad_BC, grad_D, grad_bias
    plan.run(_backward, (grad.contiguous(), openings, *grads))
    grad_B, grad_C, grad_D, grad_bias = (x.sum(0) for x in (*grad_BC.unbind(1), grad_D, grad_bias))
    grad_A = grad_A.sum(dim=0).mT.contiguous()
    return [grad_u, grad_delta, grad_A, grad_B, grad_C, grad_D, grad_z, grad_bias]
