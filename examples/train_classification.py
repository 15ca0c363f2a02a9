"""Classification with SM3D in your own PyG training loop."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose, NormalizeScale

from pyg_spectral.datasets import open_dataset
from pyg_spectral.models import SM3DClassifier
from pyg_spectral.transforms import RandomPoints


def main(data: str = "procedural:shapes", epochs: int = 8) -> float:
    torch.manual_seed(0)
    train = open_dataset(data, "train", transform=Compose([NormalizeScale(), RandomPoints(256)]))
    test = open_dataset(
        data, "test", transform=Compose([NormalizeScale(), RandomPoints(256, seed=0)])
    )
    size = {"channels": 48, "depth": 2, "num_patches": 24, "patch_size": 16, "embed_channels": 16}
    model = SM3DClassifier(train.num_classes, init_std=None, **size)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(epochs):
        for batch in DataLoader(train, batch_size=32, shuffle=True):
            optimizer.zero_grad()
            F.cross_entropy(model(None, batch.pos, batch.batch), batch.y).backward()
            optimizer.step()

    model.eval()
    with torch.no_grad():
        right = [model(None, b.pos, b.batch).argmax(dim=1) == b.y for b in DataLoader(test, 32)]
    accuracy = float(torch.cat(right).float().mean())
    print(f"Test accuracy: {accuracy:.0%} (chance: {1 / train.num_classes:.0%})")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="procedural:shapes")
    parser.add_argument("--epochs", type=int, default=8)
    main(**vars(parser.parse_args()))
