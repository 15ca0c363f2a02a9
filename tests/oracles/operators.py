"""Sampling, search and the scan on dense batches ``[batch, points, dimensions]``."""

import torch
import torch.nn.functional as F


def distances(a, b):
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def take(x, index):
    """Rows ``index[b, ...]`` of each ``x[b]``."""
    return x[torch.arange(len(x)).view(-1, *[1] * (index.dim() - 1)), index]


@torch.no_grad()
def farthest_points(pos, count, first=None):
    """Starts farthest from the centroid unless told otherwise. Ties go to the lowest index."""
    if first is None:
        first = (pos - pos.mean(dim=1, keepdim=True)).square().sum(dim=2).argmax(dim=1)
    chosen, gap = [first], torch.full_like(pos[..., 0], torch.inf)
    for _ in range(count - 1):
        last = chosen[-1][:, None]
        gap = gap.minimum((pos - take(pos, last)).square().sum(dim=2)).scatter_(1, last, -1)
        chosen.append(gap.argmax(dim=1))
    return torch.stack(chosen, dim=1)


@torch.no_grad()
def nearest(queries, pos, k):
    return distances(queries, pos).topk(min(k, pos.size(1)), largest=False).indices


@torch.no_grad()
def ball(queries, pos, radius, k):
    """The first ``k`` points strictly within the radius, and which slots hold one."""
    size = pos.size(1)
    rank = torch.where(distances(queries, pos) < radius, torch.arange(size), size)
    index = rank.topk(min(k, size), largest=False).values
    return index.clamp(max=size - 1), index < size


def interpolate(x, pos, queries, k=3, power=2, eps=1e-8):
    index = nearest(queries, pos, k)
    weight = 1 / ((take(pos, index) - queries[:, :, None]).norm(dim=3).detach() ** power + eps)
    return (take(x, index) * (weight / weight.sum(dim=2, keepdim=True))[..., None]).sum(dim=2)


def stepwise_scan(u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False):
    """The selective scan in mamba-ssm's shapes, one token at a time."""
    batch, channels, length = u.shape
    if delta_bias is not None:
        delta = delta + delta_bias[:, None]
    if delta_softplus:
        delta = F.softplus(delta)

    def by_token(matrix):
        """Tensors that broadcast against the state ``[batch, channels, state]``."""
        if matrix.dim() == 2:
            return [matrix] * length
        if matrix.dim() == 3:
            return matrix[:, None].unbind(3)
        return [m.repeat_interleave(channels // m.size(1), dim=1) for m in matrix.unbind(3)]

    state, outputs = u.new_zeros(batch, *A.shape), []
    tokens = zip(u.unbind(2), delta.unbind(2), by_token(B), by_token(C), strict=True)
    for u_t, step, B_t, C_t in tokens:
        state = (step[..., None] * A).exp() * state + (step * u_t)[..., None] * B_t
        outputs.append((state * C_t).sum(dim=2))
    y = torch.stack(outputs, dim=2)
    if D is not None:
        y = y + D[:, None] * u
    return y if z is None else y * F.silu(z)
