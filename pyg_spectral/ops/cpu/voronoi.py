"""Each point's Voronoi cell, cut by its tangent plane.

The cell's area is the point's mass, and a side's length over the neighbour's distance is the
cotangent weight that a Delaunay triangulation would give their edge. A corner too far away to be
trusted stands for a missing triangle, as at a border.
"""

import math

import numpy as np
from numpy import ndarray

from pyg_spectral.ops.cpu.runtime import Kernel, blocks, helper

_POINTS_PER_TASK = 256
_FEWEST_FOR_A_PLANE = 8
# Spread below this share of the whole counts as noise, so a noisy line is not taken for a plane.
_NOISE = 1e-2
# The share of a flat neighbourhood's squared distances that may lie off its plane.
_FLAT = 0.03
# A point is a stray if even its third neighbour is this share of the way to its last.
_STRAY = 0.8
# The width, as a share of the neighbourhood's radius, of points that span no triangle: a wire.
_RIBBON = 1e-2
_TINY, _STIFFEST = 1e-9, 1e3

Symmetric = tuple[float, float, float, float, float, float]  # xx, yy, zz, xy, xz, yz


@helper
def _adjugate(m: Symmetric) -> Symmetric:
    xx, yy, zz, xy, xz, yz = m
    return (
        yy * zz - yz * yz,
        xx * zz - xz * xz,
        xx * yy - xy * xy,
        xz * yz - xy * zz,
        xy * yz - xz * yy,
        xy * xz - xx * yz,
    )


@helper
def _normal(offsets: ndarray, count: int) -> tuple[float, float, float]:
    """The normal of as many of the nearest points as lie flattest."""
    sx = sy = sz = xx = yy = zz = xy = xz = yz = 0.0
    flattest, best = np.inf, (0.0, 0.0, 1.0, 0.0, 0.0, 0.0)
    for i in range(1, count):
        x, y, z = offsets[i, 0], offsets[i, 1], offsets[i, 2]
        sx, sy, sz, xx, yy, zz = sx + x, sy + y, sz + z, xx + x * x, yy + y * y, zz + z * z
        xy, xz, yz, n = xy + x * y, xz + x * z, yz + y * z, i + 1
        if n < count and (n < _FEWEST_FOR_A_PLANE or n % 4):
            continue
        a, b, c = n * xx - sx * sx, n * yy - sy * sy, n * zz - sz * sz
        d, e, f, floor = n * xy - sx * sy, n * xz - sx * sz, n * yz - sy * sz, _NOISE * (a + b + c)
        m = _adjugate((a + floor, b + floor, c + floor, d, e, f))
        determinant = (a + floor) * m[0] + d * m[3] + e * m[4]
        # About the ratio of the two smallest eigenvalues. Few points lie flat by chance.
        thickness = determinant * (a + b + c) / (m[0] + m[1] + m[2]) ** 2 / math.sqrt(n)
        if thickness < flattest:
            flattest, best = thickness, m
    xx, yy, zz, xy, xz, yz = best
    for _ in range(6):  # Squaring leaves only the adjugate's largest eigenvector.
        scale = 1 / (xx + yy + zz)
        xx, yy, zz, xy, xz, yz = (
            xx * scale,
            yy * scale,
            zz * scale,
            xy * scale,
            xz * scale,
            yz * scale,
        )
        xx, yy, zz, xy, xz, yz = (
            xx * xx + xy * xy + xz * xz,
            xy * xy + yy * yy + yz * yz,
            xz * xz + yz * yz + zz * zz,
            xx * xy + xy * yy + xz * yz,
            xx * xz + xy * yz + xz * zz,
            xy * xz + yy * yz + yz * zz,
        )
    x, y, z = (xx, xy, xz) if xx >= max(yy, zz) else (xy, yy, yz) if yy >= zz else (xz, yz, zz)
    length = math.sqrt(x * x + y * y + z * z)
    return x / length, y / length, z / length


@helper
def _flatten(offsets: ndarray, count: int) -> float:
    """Replaces each offset by its two coordinates in the plane, and half its squared length.

    Returns the share of the squared lengths that lies off the plane.
    """
    nx, ny, nz = _normal(offsets, count)
    ux, uy, uz = (-ny, nx, 0.0) if abs(nz) < 0.7 else (0.0, -nz, ny)
    scale = 1 / math.sqrt(ux * ux + uy * uy + uz * uz)
    vx, vy, vz = ny * uz - nz * uy, nz * ux - nx * uz, nx * uy - ny * ux
    off = total = 0.0
    for i in range(count):
        x, y, z = offsets[i, 0], offsets[i, 1], offsets[i, 2]
        offsets[i, 0] = (x * ux + y * uy + z * uz) * scale
        offsets[i, 1] = (x * vx + y * vy + z * vz) * scale
        offsets[i, 2] = (x * x + y * y + z * z) / 2
        off, total = off + (x * nx + y * ny + z * nz) ** 2, total + 2 * offsets[i, 2]
    return off / total


@helper
def _clip(cell: ndarray, side: int, corners: int, flat: ndarray, neighbor: int) -> int:
    """Writes to the other side what of the cell is nearer than the neighbour.

    A corner is its two coordinates, and the neighbour beyond the side that starts there.
    """
    x, y, limit, kept = flat[neighbor, 0], flat[neighbor, 1], flat[neighbor, 2], 0
    for i in range(corners):
        j = i + 1 if i + 1 < corners else 0
        here = cell[side, i, 0] * x + cell[side, i, 1] * y - limit
        there = cell[side, j, 0] * x + cell[side, j, 1] * y - limit
        if here <= 0:
            for c in range(3):
                cell[1 - side, kept, c] = cell[side, i, c]
            kept += 1
        if (here <= 0) != (there <= 0):
            for c in range(2):
                step = cell[side, j, c] - cell[side, i, c]
                cell[1 - side, kept, c] = cell[side, i, c] + step * here / (here - there)
            cell[1 - side, kept, 2] = neighbor if here <= 0 else cell[side, i, 2]
            kept += 1
    return min(kept, cell.shape[1] // 2)


@Kernel
def _measure(
    task: int,
    pos: ndarray,
    table: ndarray,
    trust: float,
    weights: ndarray,
    mass: ndarray,
    needs_more: ndarray,
) -> None:
    k = table.shape[1]
    flat, cell = np.empty((k, 3)), np.empty((2, 2 * k + 16, 3))
    for row in range(task * _POINTS_PER_TASK, min((task + 1) * _POINTS_PER_TASK, len(table))):
        count, radius = 0, 0.0
        while count < k and table[row, count] >= 0:
            radius = 0.0
            for c in range(3):
                flat[count, c] = pos[table[row, count], c] - pos[table[row, 0], c]
                radius += flat[count, c] ** 2
            count += 1
        if radius == 0:
            continue
        # Lengths are in units of the neighbourhood's radius. A tiny cloud has no more to find.
        radius = math.sqrt(radius) * (1 if count > _FEWEST_FOR_A_PLANE else 3)
        for i in range(count):
            for c in range(3):
                flat[i, c] /= radius
        bend = _flatten(flat, count)

        side, corners, reach = 0, 4, 8.0
        for i in range(4):
            cell[0, i, 0], cell[0, i, 1] = 2 if i in (0, 3) else -2, 2 if i < 2 else -2
            cell[0, i, 2] = 0
        for neighbor in range(1, count):
            if flat[neighbor, 2] > 2 * reach:
                break
            cuts = False
            for i in range(corners):
                along = cell[side, i, 0] * flat[neighbor, 0] + cell[side, i, 1] * flat[neighbor, 1]
                cuts |= along > flat[neighbor, 2]
            if cuts:
                corners, side, reach = _clip(cell, side, corners, flat, neighbor), 1 - side, 0.0
                for i in range(corners):
                    reach = max(reach, cell[side, i, 0] ** 2 + cell[side, i, 1] ** 2)

        is_open = reach > trust**2
        # Around a thin part, more neighbours would only lead across to the next.
        needs_more[row] = is_open and bend < _FLAT
        if is_open and count > _FEWEST_FOR_A_PLANE and 2 * flat[3, 2] > _STRAY**2:
            continue
        for i in range(corners):
            j, neighbor = i + 1 if i + 1 < corners else 0, int(cell[side, i, 2])
            if neighbor == 0:
                continue
            x, y, half_square = flat[neighbor, 0], flat[neighbor, 1], flat[neighbor, 2]
            # The side's ends, measured from the edge's middle in units of the edge's length.
            start = (x * cell[side, i, 1] - y * cell[side, i, 0]) / (x * x + y * y)
            end = (x * cell[side, j, 1] - y * cell[side, j, 0]) / (x * x + y * y)
            weight = end - start
            if is_open:
                has_start = cell[side, i, 0] ** 2 + cell[side, i, 1] ** 2 <= trust**2
                has_end = cell[side, j, 0] ** 2 + cell[side, j, 1] ** 2 <= trust**2
                # Beside a gap, a flat triangle's circumcentre lies far outside the surface.
                weight = min(end, 0.5) * has_end - max(start, -0.5) * has_start
                if has_start and has_end:
                    weight = min(end - start, 1.0)
            area = weight * half_square / 2
            if is_open and weight <= _TINY and start <= 0 <= end and 8 * half_square < 1:
                weight = _RIBBON / math.sqrt(2 * half_square)
                area = weight * half_square
            if weight > _TINY:
                weights[row, neighbor] = min(weight, _STIFFEST)
                mass[row] += area * radius**2


def measure_cells(pos: ndarray, table: ndarray, trust: float) -> tuple[ndarray, ndarray, ndarray]:
    """The weights beside ``table``, the masses, and which cells more neighbours might close.

    Each row lists a point and then its nearest, all distinct. ``trust`` is how far a corner may
    lie, as a share of the distance to the last of them.
    """
    results = np.zeros(table.shape), np.zeros(len(table)), np.zeros(len(table), bool)
    _measure(blocks(len(table), _POINTS_PER_TASK), 50 * table.size, pos, table, trust, *results)
    return results
