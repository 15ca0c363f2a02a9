"""The seeded split of samples that came without one."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pyg_spectral.datasets.base import number_groups
from pyg_spectral.datasets.cache import digest
from pyg_spectral.datasets.layout import Entry


def join_groups(found: Sequence[Entry], contents: Sequence[str]) -> list[int]:
    """Numbers the entries, alike where a named group or equal content links them."""
    links = [(i, f"content {content}") for i, content in enumerate(contents)]
    links += [(i, f"group {entry.group}") for i, entry in enumerate(found) if entry.group]
    rows, keys = zip(*links, strict=True)
    columns = len(found) + np.array(number_groups(keys))
    graph = coo_array((np.ones(len(rows)), (rows, columns)), shape=(columns.max() + 1,) * 2)
    return connected_components(graph, directed=False)[1][: len(found)].tolist()


def assign_splits(
    found: Sequence[Entry], groups: Sequence[int], test_fraction: float, seed: int
) -> list[str]:
    """Each entry's split. Whole groups are held out, in the order of a hash of their names, to
    come near the fraction of each class. Every class keeps a training sample."""
    members = defaultdict(list)
    for entry, group in zip(found, groups, strict=True):
        members[group].append(entry)
    splits, free = {}, {}
    for group, entries in members.items():
        given = {entry.split for entry in entries}
        splits[group] = next((s for s in ("train", "val", "test") if s in given), "train")
        if given == {None}:
            free[group] = Counter(entry.label for entry in entries)
    if test_fraction:
        order = sorted(free, key=lambda group: min(_rank(e, seed) for e in members[group]))
        splits |= dict.fromkeys(_held_out({g: free[g] for g in order}, test_fraction), "test")
    return [entry.split or splits[group] for entry, group in zip(found, groups, strict=True)]


def _rank(entry: Entry, seed: int) -> str:
    if entry.group:
        return digest(seed, entry.group)
    return digest(seed, entry.label, entry.key or entry.path.name)


def _held_out(groups: dict[int, Counter], fraction: float) -> set[int]:
    """Chooses among groups, given in order with their count of each class."""
    sizes: Counter = Counter()
    for counts in groups.values():
        sizes.update(counts)
    wanted = {label: max(round(fraction * size), 1) for label, size in sizes.items()}
    taken: Counter = Counter()
    held: set[int] = set()

    def take(group: int) -> None:
        if all(taken[label] + count < sizes[label] for label, count in groups[group].items()):
            held.add(group)
            taken.update(groups[group])

    for group, counts in groups.items():
        gaps = [(wanted[label] - taken[label], count) for label, count in counts.items()]
        if sum(abs(gap) - abs(gap - count) for gap, count in gaps) > 0:
            take(group)
    # A class whose groups are all too large is still tested, on the smallest.
    for group in sorted(groups, key=lambda group: groups[group].total()):
        if group not in held and not all(taken[label] for label in groups[group]):
            take(group)
    return held
