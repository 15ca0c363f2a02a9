"""Band features as a pre_transform: split each cloud once, then classify by its bands' energies."""

import argparse
from tempfile import TemporaryDirectory

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Batch, InMemoryDataset
from torch_geometric.nn import global_mean_pool

from pyg_spectral.datasets import ProceduralShapes
from pyg_spectral.transforms import GFTBandSplit


class Shapes(InMemoryDataset):
    processed_file_names = "shapes.pt"

    def __init__(self, root: str, pre_transform: GFTBandSplit) -> None:
        super().__init__(root, pre_transform=pre_transform, log=False)
        self.load(self.processed_paths[0])

    def process(self) -> None:
        shapes = ProceduralShapes(size=192, num_points=128)
        self.save([self.pre_transform(data) for data in shapes], self.processed_paths[0])


def band_energies(data: Batch) -> Tensor:
    """Each band's vertical and horizontal energy, which no turn about the y axis changes."""
    x, y, z = data.pos_bands.square().unbind(dim=2)
    return global_mean_pool(torch.cat([y, x + z], dim=1), data.batch).add(1e-4).log()


def main(epochs: int = 200) -> float:
    torch.manual_seed(0)
    with TemporaryDirectory() as root:
        dataset = Shapes(root, pre_transform=GFTBandSplit(k=10, cuts=(3, 6, 10)))
    train, test = (Batch.from_data_list(list(part)) for part in (dataset[:128], dataset[128:]))

    features = band_energies(train)
    width = features.size(1)
    model = nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, dataset.num_classes))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(epochs):
        optimizer.zero_grad()
        F.cross_entropy(model(features), train.y).backward()
        optimizer.step()

    accuracy = float((model.eval()(band_energies(test)).argmax(dim=1) == test.y).float().mean())
    print(f"Test accuracy: {accuracy:.0%} (chance: {1 / dataset.num_classes:.0%})")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=200)
    main(**vars(parser.parse_args()))
