"""SCR-C in a node classifier: label a graph's nodes from noisy features and a few known labels."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from pyg_spectral.datasets import ProceduralShapes
from pyg_spectral.nn import SCRChebConv
from pyg_spectral.transforms import KNNGraph


class NodeClassifier(nn.Module):
    def __init__(self, in_channels: int, num_classes: int, layers: int, channels: int = 12) -> None:
        super().__init__()
        self.embed = nn.Linear(in_channels, channels)
        self.convs = nn.ModuleList(SCRChebConv(channels) for _ in range(layers))
        self.head = nn.Linear(channels, num_classes)

    def forward(self, data: Data) -> Tensor:
        x = self.embed(data.x)
        for conv in self.convs:
            x = conv(x, data.edge_index, data.pos)
        return self.head(x)


def fit(data: Data, layers: int, epochs: int) -> float:
    """Trains on the known nodes, and returns the accuracy on the others."""
    model = NodeClassifier(data.num_features, int(data.y.max()) + 1, layers)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(epochs):
        optimizer.zero_grad()
        F.cross_entropy(model(data)[data.known], data.y[data.known]).backward()
        optimizer.step()
    with torch.no_grad():
        return float((model.eval()(data).argmax(dim=1) == data.y)[~data.known].float().mean())


def main(epochs: int = 60) -> tuple[float, float]:
    torch.manual_seed(0)
    shapes = ProceduralShapes(transform=KNNGraph(12), task="segmentation", size=4, num_points=2000)
    data = shapes[3]  # A lamp, whose nodes belong to a shade, a rod or a foot.
    data.x = F.one_hot(data.y) + torch.randn(data.num_nodes, int(data.y.max()) + 1)
    data.known = torch.rand(data.num_nodes) < 0.3

    without, with_scr = fit(data, 0, epochs), fit(data, 2, epochs)
    print(f"Accuracy on unlabelled nodes: {without:.0%} alone, {with_scr:.0%} with SCR-C")
    return without, with_scr


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=60)
    main(**vars(parser.parse_args()))
