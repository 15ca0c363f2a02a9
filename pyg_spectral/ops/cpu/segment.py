"""Maxima over consecutive rows. A winner is tracked as its offset, in a float lane."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.matmul import multiply
from pyg_spectral.ops.cpu.runtime import (
    Kernel,
    accumulate_whole,
    blocks,
    helper,
    matrix,
)
from pyg_spectral.ops.cpu.simd import LANES, full, lane, load, load_whole, store, store_whole, where
from pyg_spectral.ops.memory import empty

_SEGMENTS_PER_TASK = 8
_ROWS_AT_ONCE, _PANEL = 32, 2 * LANES
_GRADIENT_PARTS = 8
_EXACT_OFFSETS = 1 << 24


@helper
def _challenge(best: Any, winner: Any, value: Any, offset: Any) -> tuple[Any, Any]:
    """A NaN wins and stays, so that a diverged model shows."""
    wins = where(value == value, value, offset + np.inf) > best
    return where(wins, value, best), where(wins, offset, winner)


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
    products = matrix(out, _ROWS_AT_ONCE, _PANEL)
    segments = range(task * _SEGMENTS_PER_TASK, min((task + 1) * _SEGMENTS_PER_TASK, len(out)))
    for panel in range(len(panels)):
        for segment in segments:
            start, size = ptr[segment], ptr[segment + 1] - ptr[segment]
            # Two independent chains of comparisons keep the processor busy.
            best_a = best_b = full(out, -np.inf if size else 0)
            winner_a = winner_b = offset = full(out, 0)
            for first in range(start, start + size, _ROWS_AT_ONCE):
                rows = min(_ROWS_AT_ONCE, start + size - first)
                multiply(products, x[first:], panels[panel], rows, x.shape[1], False)
                for row in range(rows):
                    best_a, winner_a = _challenge(
                        best_a, winner_a, load_whole(products, (row, 0)), offset
                    )
                    best_b, winner_b = _challenge(
                        best_b, winner_b, load_whole(products, (row, LANES)), offset
                    )
                    offset += 1
            c = panel * _PANEL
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
    parts, longest = len(grad_weight), 0
    segments = range(len(grad) * part // parts, len(grad) * (part + 1) // parts)
    for segment in segments:
        longest = max(longest, ptr[segment + 1] - ptr[segment] if len(grad_x) else 0)
    sums = matrix(weight, longest, x.shape[1])
    for segment in segments:
        start, size = ptr[segment], ptr[segment + 1] - ptr[segment]
        for c in range(len(weight) if size else 0):
            winner, share = np.int64(winners[segment, c]), grad[segment, c]
            for f in range(0, x.shape[1], LANES):
                accumulate_whole(grad_weight, (part, c, f), load(x, (start + winner, f)) * share)
                if len(grad_x):
                    accumulate_whole(sums, (winner, f), load(weight, (c, f)) * share)
        for row in range(size if len(grad_x) else 0):
            for f in range(0, x.shape[1], LANES):
                store(grad_x, (start + row, f), load_whole(sums, (row, f)))
                store_whole(sums, (row, f), full(sums, 0))


def linear_max(x: Tensor, weight: Tensor, ptr: Tensor, input_grad: bool) -> list[Tensor]:
    channels, features = weight.shape
    panels = x.new_zeros(blocks(channels, _PANEL) * _PANEL, features)
    panels[:channels] = weight
    if x.dtype == torch.bfloat16:
        panels = panels.view(torch.int32)
    panels = panels.unflatten(0, (-1, _PANEL)).mT.contiguous()
    out, winners = (weight.new_empty(ptr.numel() - 1, channels) for _ in range(2))
    tasks, work = blocks(len(out), _SEGMENTS_PER_TASK), x.numel() * len(panels)
    _linear_max(tasks, work, x, panels, ptr, out, winners)
    return [out, winners]


def linear_max_backward(
    grad: Tensor, x: Tensor, weight: Tensor, ptr: Tensor, input_grad: bool, winners: Tensor
) -> list[Tensor]:
    (channels, features), parts = weight.shape, min(_GRADIENT_PARTS, blocks(len(grad), 64))
    grad_x = empty(x, *x.shape) if input_grad else x.new_empty(x.shape)
    grad_weight = weight.new_zeros(parts, channels, blocks(features) * LANES)
    wanted, work = grad_x if input_grad else grad_x[:0], grad.numel() * blocks(features)
    _linear_max_backward(parts, work, grad, x, weight, ptr, winners, wanted, grad_weight)
    return [grad_x, grad_weight[..., :features].sum(dim=0)]
