"""The largest eigenpairs of a symmetric operator, by Lanczos on blocks of 16 vectors.

A single Lanczos vector, as in ARPACK, sees a repeated eigenvalue only by luck of rounding. A
search sees as many copies as it has starting vectors.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy import ndarray

from pyg_spectral.ops.cpu.krylov import combine, empty_blocks, overlaps
from pyg_spectral.ops.cpu.simd import LANES

_MAX_PASSES = 12


class NoConvergenceError(ValueError):
    pass


class Lanczos:
    """An orthonormal basis that grows by the image of its oldest block that has none yet.

    Args:
        operator: Replaces a block ``[nodes, 16]`` by its image.
        nodes: The operator's size.
        width: The least number of random starting vectors.
        expected: The blocks to make room for.
        signal: More starting vectors ``[nodes, F]``.
    """

    def __init__(
        self,
        operator: Callable[[ndarray], None],
        nodes: int,
        width: int,
        expected: int,
        signal: ndarray | None = None,
    ) -> None:
        self._operator, self._random = operator, np.random.default_rng(0)
        given = np.empty((nodes, 0)) if signal is None else signal
        self._lead = -(-(width + given.shape[1]) // LANES)
        self._basis = empty_blocks(expected + self._lead, nodes)
        self._images: list[ndarray] = []  # Each one's coordinates in the basis.
        self.blocks = 0
        for column in range(0, self._lead * LANES, LANES):
            block, own = self._next_block(), given[:, column : column + LANES]
            self._random.random(out=block)
            block -= 0.5
            block[:, : own.shape[1]] = own / np.linalg.norm(own, axis=0).clip(min=1e-300)
            self._orthonormalize()

    @property
    def dimension(self) -> int:
        """The number of Ritz pairs."""
        return LANES * len(self._images)

    def _next_block(self) -> ndarray:
        if self.blocks == len(self._basis):
            before, self._basis = self._basis, empty_blocks(2 * self.blocks, self._basis.shape[1])
            self._basis[: self.blocks] = before
        self.blocks += 1
        return self._basis[self.blocks - 1]

    def _orthonormalize(self) -> ndarray:
        """Makes the last block orthonormal to all, and returns the coordinates of what it was."""
        coordinates, block = np.zeros((LANES * self.blocks, LANES)), self._basis[self.blocks - 1]
        coordinates[-LANES:] = np.eye(LANES)
        # In exact arithmetic an image overlaps only the latest blocks.
        first = max(0, self.blocks - 1 - 2 * self._lead)
        for _ in range(_MAX_PASSES):
            basis = self._basis[first : self.blocks]
            products = overlaps(basis)
            known, gram = products[:-LANES], products[-LANES:]
            squares, rotation = np.linalg.eigh(gram - known.T @ known)
            floor = 1e-15 * (gram.trace() or 1)
            if squares[0] < floor:
                # Noise the size of the rounding turns directions that add nothing into new ones.
                block += self._random.normal(0, (1e-18 * floor / len(block)) ** 0.5, block.shape)
            lengths = np.sqrt(squares.clip(min=floor))
            combine(basis, np.vstack([-known, np.eye(LANES)]) @ (rotation / lengths), block)
            coordinates[LANES * first : -LANES] += known @ coordinates[-LANES:]
            coordinates[-LANES:] = (rotation * lengths).T @ coordinates[-LANES:]
            if first == 0 and squares[0] > gram.trace() / (4 * LANES):
                return coordinates
            first = 0
        raise NoConvergenceError

    def grow(self, dimension: int) -> None:
        while self.dimension < dimension:
            if LANES * (self.blocks + 1) > self._basis.shape[1]:
                raise NoConvergenceError
            block = self._next_block()
            block[:] = self._basis[len(self._images)]
            self._operator(block)
            self._images.append(self._orthonormalize())

    def ritz_pairs(self) -> tuple[ndarray, ndarray, ndarray]:
        """Descending values, their vectors' coordinates, and their residuals' coordinates."""
        size = self.dimension
        projected = np.zeros((LANES * self.blocks, size))
        for i, image in enumerate(self._images):
            projected[: len(image), LANES * i : LANES * (i + 1)] = image
        values, mixtures = torch.linalg.eigh(torch.from_numpy(projected[:size]))
        residuals = torch.from_numpy(projected[size:]) @ mixtures
        return values.numpy()[::-1], mixtures.numpy()[:, ::-1], residuals.numpy()[:, ::-1]

    def vectors(self, coordinates: ndarray) -> ndarray:
        out = np.empty((self._basis.shape[1], coordinates.shape[1]))
        combine(self._basis[: self.blocks], coordinates, out)
        return out
