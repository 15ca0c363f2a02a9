"""The precision that a run trains in."""

import torch

from pyg_spectral.inference.card import Card
from pyg_spectral.ops.cpu.processor import FAST_BFLOAT16
from pyg_spectral.training.processes import on_main
from pyg_spectral.training.settings import Settings


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and FAST_BFLOAT16


def _choose(stored: Card | None, device: torch.device) -> str:
    if stored:
        return stored.recipe.get("train", {}).get("precision", "float32")
    return "bfloat16" if _has_fast_bfloat16(device) else "float32"


def with_precision(settings: Settings, stored: Card | None, device: torch.device) -> Settings:
    """Replaces "auto" by what the stored run began with, or else by what is faster here."""
    if settings.train.precision != "auto":
        return settings
    precision = on_main(lambda: _choose(stored, device))
    train = settings.train.model_copy(update={"precision": precision})
    return settings.model_copy(update={"train": train})
