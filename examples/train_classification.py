"""Classifies shapes with SM3D, in a plain torch loop."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose

from pyg_spectral import transforms as T
from pyg_spectral.datasets import open_dataset
from pyg_spectral.models import SM3DClassifier


def main(data: str = "procedural:shapes", epochs: int = 8) -> float:
    torch.manual_seed(0)
    train_set, test_set = open_dataset(data, "train"), open_dataset(data, "test")
    prepare = [T.TurnUpright(train_set.up), T.Normalize()]
    augment = [T.RandomStretch(stretch=(0.9, 1.1)), T.RandomTurn(degrees=0, mirror=True)]
    train_set.transform = Compose([*prepare, T.RandomPoints(256), *augment])
    test_set.transform = Compose([*prepare, T.RandomPoints(256, seed=0)])

    model = SM3DClassifier(
        train_set.num_classes,
        channels=48,
        depth=2,
        num_patches=24,
        patch_size=16,
        embed_channels=16,
        init_std=None,
    )
    # A batch of one sample would stop batch norm, so the last one is dropped.
    loader = DataLoader(train_set, min(32, len(train_set)), shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, epochs * len(loader))

    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.momentum = 0.4  # Or a short run's statistics would keep part of their start.

    for epoch in range(1, epochs + 1):
        model.train()
        total = 0.0
        for batch in loader:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(None, batch.pos, batch.batch), batch.y)
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"Epoch {epoch}: loss {total / len(loader):.3f}")

    model.eval()
    right = 0
    with torch.no_grad():
        for batch in DataLoader(test_set, batch_size=32):
            right += int((model(None, batch.pos, batch.batch).argmax(dim=1) == batch.y).sum())
    accuracy = right / len(test_set)
    print(f"Test accuracy: {accuracy:.0%} (chance: {1 / train_set.num_classes:.0%})")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="procedural:shapes", help="a folder of classes")
    parser.add_argument("--epochs", type=int, default=8)
    main(**vars(parser.parse_args()))
