"""GSC in a DGCNN: one extra layer puts back the local detail that EdgeConv's maximum loses."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, EdgeConv, global_max_pool

from pyg_spectral.datasets import ProceduralShapes
from pyg_spectral.nn import GSCConv
from pyg_spectral.ops import knn_graph
from pyg_spectral.transforms import KNNGraph


class DGCNN(nn.Module):
    def __init__(self, num_classes: int, channels: int = 32) -> None:
        super().__init__()
        self.first = EdgeConv(MLP([2 * 3, channels, channels]), aggr="max")
        self.gsc = GSCConv(channels)
        self.second = EdgeConv(MLP([2 * channels, 2 * channels], plain_last=False), aggr="max")
        self.head = MLP([2 * channels, 2 * channels, num_classes])

    def forward(self, data: Batch) -> Tensor:
        x = self.first(data.pos, data.edge_index)
        x = x + self.gsc(x, data.edge_index, data.pos, data.batch)
        x = self.second(x, knn_graph(x, 6, data.batch))  # The dynamic graph, in feature space.
        return self.head(global_max_pool(x, data.batch))


def main(epochs: int = 10) -> float:
    torch.manual_seed(0)
    train = ProceduralShapes("train", KNNGraph(k=6), size=128, num_points=96)
    test = ProceduralShapes("test", KNNGraph(k=6), size=64, num_points=96)
    model = DGCNN(train.num_classes)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(epochs):
        for data in DataLoader(train, batch_size=16, shuffle=True):
            optimizer.zero_grad()
            F.cross_entropy(model(data), data.y).backward()
            optimizer.step()

    data = Batch.from_data_list(list(test))
    with torch.no_grad():
        accuracy = float((model.eval()(data).argmax(dim=1) == data.y).float().mean())
    print(f"Test accuracy: {accuracy:.0%} (chance: {1 / train.num_classes:.0%})")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    main(**vars(parser.parse_args()))
