import io
import os

import numpy as np
import pytest
from matplotlib.text import Text

from pyg_spectral.analysis import class_confusion
from pyg_spectral.analysis.drawing import label_chart, panel, sheet, swatch

DRAWN_AS = {
    "$5_$10": "$5_$10",
    r"$\nothing$": r"$\nothing$",
    "_other": "_other",
    os.fsdecode(b"caf\xe9"): r"caf\xe9",
    "cafe\N{COMBINING ACUTE ACCENT}": "café",
    "a\tb\U000e0100": r"a\tb\U000e0100",
}


def texts(figure, suffix):
    figure.savefig(io.BytesIO(), format=suffix, dpi=30, bbox_inches="tight")
    return [text.get_text() for text in figure.findobj(Text)]


@pytest.mark.parametrize("suffix", ["png", "svg"])
def test_any_name_is_drawn_as_plain_text(suffix):
    names = [*DRAWN_AS, "椅子"]
    figure = sheet(6, 4, "Title", " ".join(names))
    ax = panel(figure, 1, 1, 3, 2)
    label_chart(ax, names[0], names[1], names[3])
    ax.set_yscale("log")
    ax.legend(handles=[swatch(name, "red") for name in names])
    assert set(DRAWN_AS.values()) <= set(texts(figure, suffix))
    assert all(label.get_parse_math() for label in ax.get_yticklabels())
    confusion = class_confusion(np.eye(len(names), dtype=int), names)
    assert set(DRAWN_AS.values()) <= set(texts(confusion.figure, suffix))


def test_the_confusion_of_a_thousand_classes_is_one_image_of_bounded_size():
    counts = 5 * np.eye(1000, dtype=int) + 1
    counts[700, 3] = 4
    figure = class_confusion(counts, [f"class {i}" for i in range(1000)]).figure
    np.testing.assert_allclose(
        figure.axes[0].images[0].get_array(), counts / counts.sum(1)[:, None]
    )
    assert figure.get_size_inches().max() < 20
    drawn = texts(figure, "png")
    assert len(drawn) < 500
    assert any("mistakes\n\n4   class 700 → class 3\n" in text for text in drawn)
