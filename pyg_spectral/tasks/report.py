"""Scores as text."""

from pyg_spectral.tasks.base import Scores

SHARES = {
    "miou": "mIoU",
    "category_miou": "category mIoU",
    "accuracy": "accuracy",
    "class_accuracy": "class accuracy",
}
_COLUMNS = {"count": "Count", "recall": "Recall", "precision": "Precision", "iou": "IoU"}


def summarize(scores: Scores) -> str:
    """The scores in one line."""
    if "folds" in scores:
        text = f"accuracy {scores['accuracy']:.1%} +/- {scores['accuracy_std']:.1%}"
        text += f" over {len(scores['folds'])} folds"
    else:
        text = ", ".join(
            f"{SHARES[key]} {x:.1%}"
            if key in SHARES
            else f"{key.replace('chamfer', 'Chamfer distance')} {x:.5g}"
            for key, x in scores.items()
            if isinstance(x, float) and key != "accuracy_unpadded"
        )
        text += f" on {scores['samples']:,} samples"
    if "recordings" in scores:
        text += f", the repetitions in {scores['recordings']:,} recordings"
    if "accuracy_unpadded" in scores:
        share, count = scores["accuracy_unpadded"], scores["samples_unpadded"]
        text += f" ({share:.1%} on the {count:,} that fill a clip)"
    if "votes" in scores:
        text += f", with voting over {scores['votes']} views"
    if "left_out" in scores:
        text += f", leaving out {scores['left_out']:,} that training has seen"
    if "trained_on" in scores:
        text += f", of which the model was trained on {scores['trained_on']:,}"
    return text


def class_table(scores: Scores) -> str:
    """A row for each class that occurs or is predicted. It is empty without classes."""
    if not (classes := scores.get("per_class")):
        return ""
    keys = [key for key in _COLUMNS if key in next(iter(classes.values()))]

    def cell(value: float | None) -> str:
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.1%}"

    rows = [["Class", *(_COLUMNS[key] for key in keys)]]
    for name, own in classes.items():
        rows.append([name if name.isprintable() else repr(name), *(cell(own[k]) for k in keys)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
    )
