"""Lets MkDocs show docstrings that are written in PyG's reStructuredText."""

import re
from typing import Any

import griffe


def _display(match: re.Match) -> str:
    return "\n$$\\begin{aligned}" + " ".join(match[1].split()) + "\\end{aligned}$$\n"


def _example(match: re.Match) -> str:
    code = match[1].rstrip("\n")
    return f"Example:\n    ```pycon\n{code}\n    ```\n"


class ToMarkdown(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        if obj.docstring is None:
            return
        text = re.sub(r"\.\. math::\n((?: +.+(?:\n|$))+)", _display, obj.docstring.value)
        text = re.sub(r"Example:\n((?: +.+(?:\n|$))+)", _example, text)
        text = re.sub(r":math:`([^`]+)`", r"\\(\1\\)", text)
        text = re.sub(r":\w+:`~?([^`]+)`", r"`\1`", text)
        obj.docstring.value = re.sub(r"`([^`<]+) <(http[^>]+)>`_", r"[\1](\2)", text)
