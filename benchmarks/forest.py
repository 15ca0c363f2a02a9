"""The usual way to label a survey without a network: a random forest on local shape features.

``python -m benchmarks.forest MODEL SOURCE TARGET`` labels one LAS or LAZ file.
"""

import sys

import joblib
import laspy
import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree
from sklearn.ensemble import RandomForestClassifier

NEIGHBORS, WINDOWS, TRAINING_POINTS, ROWS_AT_ONCE = (10, 30), (1, 3, 9, 21), 80_000, 50_000


def _shape(neighbors: np.ndarray, radius: np.ndarray) -> list[np.ndarray]:
    centred = neighbors - neighbors.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(centred.mT @ centred)
    small, middle, large = (values / (values[:, 2:] + 1e-12)).T
    verticality = 1 - np.abs(vectors[:, 2, 0])
    return [large - middle, middle - small, small, verticality, np.ptp(centred[..., 2], 1), radius]


def features(las: laspy.LasData) -> np.ndarray:
    pos = las.xyz - las.xyz.min(axis=0)
    cell = tuple(pos[:, :2].astype(int).T)
    lowest = np.full([axis.max() + 1 for axis in cell], np.inf)
    np.minimum.at(lowest, cell, pos[:, 2])
    columns = [pos[:, 2] - ndimage.minimum_filter(lowest, size)[cell] for size in WINDOWS]
    columns += [las.intensity, las.return_number, las.number_of_returns]
    tree, shapes = cKDTree(pos, balanced_tree=False), []
    for start in range(0, len(pos), ROWS_AT_ONCE):
        distance, index = tree.query(pos[start : start + ROWS_AT_ONCE], max(NEIGHBORS))
        neighbors = pos[index]
        parts = [part for k in NEIGHBORS for part in _shape(neighbors[:, :k], distance[:, k - 1])]
        shapes.append(np.stack(parts, axis=1, dtype=np.float32))
    return np.hstack([np.stack(columns, axis=1, dtype=np.float32), np.concatenate(shapes)])


def train(surveys: list[laspy.LasData], labels: list[np.ndarray]) -> RandomForestClassifier:
    """Points with a negative label are left out."""
    x, y = np.concatenate([features(las) for las in surveys]), np.concatenate(labels)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(y >= 0))[:TRAINING_POINTS]
    return RandomForestClassifier(40, min_samples_leaf=3, random_state=0).fit(x[rows], y[rows])


def label(forest: RandomForestClassifier, las: laspy.LasData) -> np.ndarray:
    x = features(las)
    parts = np.split(x, range(ROWS_AT_ONCE, len(x), ROWS_AT_ONCE))
    return np.concatenate([forest.predict(part) for part in parts])


if __name__ == "__main__":
    model, source, target = sys.argv[1:]
    survey = laspy.read(source)
    survey.classification = label(joblib.load(model), survey)
    survey.write(target)
