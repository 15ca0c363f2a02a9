"""Maxima over consecutive rows. A winner is tracked as its offset, in a float lane."""

from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.runtime import Kernel, accumulate, blocks, helper
from pyg_spectral.ops.cpu.simd import LANES, full, lane, load, store, where

_SEGMENTS_PER_TASK = 8
_GRADIENT_PARTS = 8
_EXACT_OFFSETS = 1 << 24


@helper
def _challenge(best: Any, winner: Any, value: Any, offset: Any) -> tuple[Any, Any]:
    """A NaN wins and stays, so that a diverged model shows."""
    holds = value <= where(best == best, best, offset + np.inf)
    return where(holds, best, value), where(holds, winner, offset)


@Kernel
def _argmax(task: int, x: ndarray, ptr: ndarray, out: ndarray) -> None:
    for segment in range(task * _SEGMENTS_PER_TASK, min((task + 1) * _SEGMENTS_PER_TASK, len(out))):
        start, size = ptr[segment], ptr[segment + 1] - ptr[segment]
        for c in range(0, x.shape[1], LANES):
            best, winner = full(x, -np.inf), full(x, 0)
            for offset in range(size):
                value = load(x, (start + offset, c))
                best, winner = _challenge(best, winner, value, full(x, offset))
            for i in range(min(LANES, x.shape[1] - c)):
                out[segment, c + i] = start + np.int64(lane(winner, i)) if size else 0


def argmax(x: Tensor, ptr: Tensor) -> Tensor:
    out = ptr.new_empty(ptr.numel() - 1, x.size(1))
    x = x.double() if x.size(0) > _EXACT_OFFSETS else x
    _argmax(blocks(len(out), _SEGMENTS_PER_TASK), x.size(0) * blocks(x.size(1)), x, ptr, out)
    return out


@Kernel
def _linear_max(
    task: int, x: ndarray, panels: ndarray, ptr: ndarray, out: ndarray, winners: ndarray
) -> None:
    """Four rows meet two vectors of weights at a time, which keeps the products in registers."""
    segments = range(task * _SEGMENTS_PER_TASK, min((task + 1) * _SEGMENTS_PER_TASK, len(out)))
    for panel in range(len(panels)):
        for segment in segments:
            start, size = ptr[segment], ptr[segment + 1] - ptr[segment]
            best_a = best_b = full(x, -np.inf if size else 0)
            winner_a = winner_b = full(x, 0)
            for offset in range(0, size, 4):
                o1, o2, o3 = (
                    min(offset + 1, size - 1),
                    min(offset + 2, size - 1),
                    min(offset + 3, size - 1),
                )
                r0, r1 = np.uint64(start + offset), np.uint64(start + o1)
                r2, r3 = np.uint64(start + o2), np.uint64(start + o3)
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = full(x, 0)
                for f in range(x.shape[1]):
                    a, b = load(panels, (panel, f, 0)), load(panels, (panel, f, LANES))
                    a0, b0 = a0 + a * x[r0, f], b0 + b * x[r0, f]
                    a1, b1 = a1 + a * x[r1, f], b1 + b * x[r1, f]
                    a2, b2 = a2 + a * x[r2, f], b2 + b * x[r2, f]
                    a3, b3 = a3 + a * x[r3, f], b3 + b * x[r3, f]
                best_a, winner_a = _challenge(best_a, winner_a, a0, full(x, offset))
                best_b, winner_b = _challenge(best_b, winner_b, b0, full(x, offset))
                best_a, winner_a = _challenge(best_a, winner_a, a1, full(x, o1))
                best_b, winner_b = _challenge(best_b, winner_b, b1, full(x, o1))
                best_a, winner_a = _challenge(best_a, winner_a, a2, full(x, o2))
                best_b, winner_b = _challenge(best_b, winner_b, b2, full(x, o2))
                best_a, winner_a = _challenge(best_a, winner_a, a3, full(x, o3))
                best_b, winner_b = _challenge(best_b, winner_b, b3, full(x, o3))
            c = panel * 2 * LANES
            store(out, (segment, c), best_a)
            store(out, (segment, c + LANES), best_b)
            store(winners, (segment, c), winner_a)
            store(winners, (segment, c + LANES), winner_b)


@Kernel
def _linear_max_backward(
    part: int,
    grad: ndarray,
    x: ndarray,
    weight: ndarray,
    ptr: ndarray,
    winners: ndarray,
    grad_x: ndarray,
    grad_weight: ndarray,
) -> None:
    parts = len(grad_weight)
    for segment in range(len(grad) * part // parts, len(grad) * (part + 1) // parts):
        if ptr[segment] == ptr[segment + 1]:
            continue
        for c in range(len(weight)):
            row, share = ptr[segment] + np.int64(winners[segment, c]), grad[segment, c]
            for f in range(0, x.shape[1], LANES):
                accumulate(grad_weight, (part, c, f), load(x, (row, f)) * share)
                if len(grad_x):
                    accumulate(grad_x, (row, f), load(weight, (c, f)) * share)


def linear_max(x: Tensor, weight: Tensor, ptr: Tensor, input_grad: bool) -> list[Tensor]:
    channels, features = weight.shape
    panels = weight.new_zeros(blocks(channels, 2 * LANES) * 2 * LANES, features)
    panels[:channels] = weight
    panels = panels.view(-1, 2 * LANES, features).transpose(1, 2)
    out, winners = (x.new_empty(ptr.numel() - 1, channels) for _ in range(2))
    tasks, work = blocks(len(out), _SEGMENTS_PER_TASK), x.numel() * len(panels)
    _linear_max(tasks, work, x, panels, ptr, out, winners)
    return [out, winners]


def linear_max_backward(
    grad: Tensor, x: Tensor, weight: Tensor, ptr: Tensor, input_grad: bool, winners: Tensor
) -> list[Tensor]:
    (channels, features), parts = weight.shape, min(_GRADIENT_PARTS, blocks(len(grad), 64))
    grad_x = x.new_zeros(x.shape) if input_grad else x.new_empty(x.shape)
    grad_weight = x.new_zeros(parts, channels, blocks(features) * LANES)
    wanted, work = grad_x if input_grad else grad_x[:0], grad.numel() * blocks(features)
    _linear_max_backward(parts, work, grad, x, weight, ptr, winners, wanted, grad_weight)
    return [grad_x, grad_weight[..., :features].sum(dim=0)]
