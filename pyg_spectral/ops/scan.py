"""Mamba's selective scan."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from torch_geometric.typing import OptTensor

from pyg_spectral.ops.backends import choose_scan, gpu_module, register_triton
from pyg_spectral.ops.capture import refuse_tracing, transforming
from pyg_spectral.ops.cpu import scan as cpu
from pyg_spectral.ops.dispatch import precise, readable, register_differentiable, working_dtype

_REFERENCE_CHUNK = 16

# The kernel and the reference take u, delta and z as [batch, length, groups, channels], B and C as
# [batch, length, groups, state], A as [groups, channels, state], and D and the bias as
# [groups, channels]. An empty z means no gate.
_scan = register_differentiable(
    "selective_scan",
    cpu.scan,
    cpu.scan_backward,
    lambda u, *rest: [u.new_empty(u.shape)],
    differentiable=8,
)
register_triton("selective_scan", "scan", "scan")
register_triton("selective_scan_backward", "scan", "scan_backward")


def _steps(
    state: Tensor, u: Tensor, step: Tensor, A: Tensor, B: Tensor, C: Tensor
) -> tuple[Tensor, Tensor]:
    outputs = []
    for u_t, step_t, B_t, C_t in zip(*(x.unbind(1) for x in (u, step, B, C)), strict=True):
        state = (step_t[..., None] * A).exp() * state + (step_t * u_t)[..., None] * B_t[:, :, None]
        outputs.append((state * C_t[:, :, None]).sum(dim=-1))
    return state, torch.stack(outputs, dim=1)


def _scan_reference(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    z: Tensor,
    bias: Tensor,
    softplus: bool,
) -> Tensor:
    step = F.softplus(delta + bias) if softplus else delta + bias
    state, outputs = u.new_zeros(u.size(0), *A.shape), []
    chunks = (x.split(_REFERENCE_CHUNK, dim=1) for x in (u, step, B, C))
    # Recomputed in the backward pass, so that only each chunk's first state is kept.
    recomputed = partial(checkpoint, _steps, use_reentrant=False, preserve_rng_state=False)
    for u_c, step_c, B_c, C_c in zip(*chunks, strict=True):
        state, y = (_steps if transforming() else recomputed)(state, u_c, step_c, A, B_c, C_c)
        outputs.append(2 * y.real if A.is_complex() else y)
    y = torch.cat(outputs, dim=1) + D * u
    return y * F.silu(z) if z.numel() else y


def _last_state(u: Tensor, step: Tensor, A: Tensor, B: Tensor) -> Tensor:
    """Each input, decayed by all the steps after it. The kernels keep no state to return."""
    later = F.pad(step[..., 1:].flip(-1).cumsum(-1).flip(-1), (0, 1))[..., : u.size(-1)]
    drive = (step * u).unflatten(1, (B.size(1), -1))
    columns = (
        ((rate[:, None] * later).exp().view_as(drive) * drive * entry[:, :, None]).sum(dim=-1)
        for rate, entry in zip(A.unbind(1), B.unbind(2), strict=True)
    )
    return torch.stack(list(columns), dim=-1).flatten(1, 2)


def _check_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"'{name}' must have shape {list(shape)}, got {list(tensor.shape)}")


def _grouped(name: str, matrix: Tensor, u: Tensor, A: Tensor) -> Tensor:
    """B or C as [batch, groups, state, length]."""
    (batch, channels, length), state = u.shape, A.size(1)
    if matrix.is_complex() and not A.is_complex():
        raise ValueError(f"A complex '{name}' needs a complex 'A'")
    if A.is_complex() and matrix.dim() > 2 and not matrix.is_complex():
        _check_shape(name, matrix, *matrix.shape[:-1], 2 * length)
        matrix = torch.complex(precise(matrix[..., 0::2]), precise(matrix[..., 1::2]))
    if matrix.dim() == 2:
        _check_shape(name, matrix, channels, state)
        return matrix[None, :, :, None].expand(batch, -1, -1, length)
    if matrix.dim() != 4:
        _check_shape(name, matrix, batch, state, length)
        return matrix[:, None]
    _check_shape(name, matrix, batch, matrix.size(1), state, length)
    if channels % matrix.size(1):
        raise ValueError(
            f"{channels} channels do not split into '{name}''s {matrix.size(1)} groups"
        )
    return matrix


def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Any:
    r"""The scan of `"Mamba" <https://arxiv.org/abs/2312.00752>`_, in mamba-ssm's shapes.

    .. math::
        h_t = e^{\Delta_t A} h_{t-1} + \Delta_t B_t u_t, \qquad
        y_t = (C_t \cdot h_t + D u_t) \, \textrm{SiLU}(z_t)

    The state is float32 or better, and is recomputed for the backward pass instead of stored.
    Any strides work; channels that are adjacent in memory need no copy.

    Args:
        u (Tensor): The input :math:`(batch, channels, length)`.
        delta (Tensor): The step sizes, shaped like :obj:`u`.
        A (Tensor): The decay rates :math:`(channels, state)`. Complex ones run in plain torch, and
            give twice the real part of :math:`C_t \cdot h_t`.
        B (Tensor): :math:`(batch, state, length)`, :math:`(batch, groups, state, length)`
            or :math:`(channels, state)`. With a complex :obj:`A`, the first two are twice as long,
            with real and imaginary parts in turn.
        C (Tensor): In any of the shapes of :obj:`B`.
        D (Tensor, optional): The skip weights :math:`(channels)`. (default: :obj:`None`)
        z (Tensor, optional): The gate, shaped like :obj:`u`. (default: :obj:`None`)
        delta_bias (Tensor, optional): Added to :obj:`delta`. (default: :obj:`None`)
        delta_softplus (bool): Then apply softplus to it. (default: :obj:`False`)
        return_last_state (bool): Also return the last :math:`h`. (default: :obj:`False`)

    Returns:
        :math:`y`, with the shape and type of :obj:`u`; on request also the state
        :math:`(batch, channels, state)`.

    Example:
        >>> import torch
        >>> from pyg_spectral.ops import selective_scan
        >>> ones, no_decay = torch.ones(1, 1, 4), torch.zeros(1, 1)
        >>> selective_scan(ones, ones, no_decay, ones, ones)
        tensor([[[1., 2., 3., 4.]]])
    """
    refuse_tracing()
    if u.dim() != 3:
        raise ValueError(f"'u' must have shape [batch, channels, length], got {list(u.shape)}")
    channels = u.size(1)
    _check_shape("delta", delta, *u.shape)
    _check_shape("z", z, *u.shape)
    _check_shape("A", A, channels, A.size(-1))
    _check_shape("D", D, channels)
    _check_shape("delta_bias", delta_bias, channels)
    B, C = _grouped("B", B, u, A), _grouped("C", C, u, A)
    y = _outputs(u, delta, A, B, C, D, z, delta_bias, delta_softplus)
    if not return_last_state:
        return y
    step = precise(delta) if delta_bias is None else precise(delta) + delta_bias[:, None]
    return y, _last_state(u, F.softplus(step) if delta_softplus else step, A, B)


def _outputs(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
) -> Tensor:
    batch, channels, length = u.shape
    exporting = torch.compiler.is_exporting()
    if not exporting and u.numel() == 0:
        return u.clone()
    if B.size(1) != C.size(1):
        common = math.lcm(B.size(1), C.size(1))
        B, C = (x.repeat_interleave(common // x.size(1), dim=1) for x in (B, C))
    values = 1 if exporting else max(u.numel(), B.numel())
    backend = choose_scan(u.device, u.dtype, A.size(1), channels, values).backend
    backend = "reference" if A.is_complex() else backend
    if backend == "mamba-ssm":
        return gpu_module("mamba").scan(u, delta, A, B, C, D, z, delta_bias, delta_softplus)
    groups, dtype = B.size(1), working_dtype(u)
    alike = backend == "numba" and all(x is None or x.dtype == u.dtype for x in (delta, z))

    def sequence(x: OptTensor) -> Tensor:
        if x is None:
            return readable(u.new_empty(0, 0, 0, 0, dtype=u.dtype if alike else dtype))
        if alike:
            x = readable(x)
        elif backend != "triton" or x.dtype not in (torch.float16, torch.bfloat16):
            x = x.to(dtype)  # Triton widens half precision as it loads.
        return x.transpose(1, 2).contiguous().view(batch, length, groups, channels // groups)

    def widened(x: Tensor) -> Tensor:
        return x.to(torch.promote_types(dtype, torch.complex64) if x.is_complex() else dtype)

    def per_channel(x: OptTensor) -> Tensor:
        return widened(u.new_zeros(channels) if x is None else x).unflatten(0, (groups, -1))

    B, C = (widened(x.permute(0, 3, 1, 2)) for x in (B, C))
    scan = _scan_reference if backend == "reference" else _scan
    y = scan(
        *(sequence(u), sequence(delta), per_channel(A), B, C, per_channel(D), sequence(z)),
        *(per_channel(delta_bias), delta_softplus),
    )
    y = y.flatten(2).transpose(1, 2).to(u.dtype)
    return y.contiguous() if u.is_contiguous() else y
