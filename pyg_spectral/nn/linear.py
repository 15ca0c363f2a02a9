"""The linear layer that the models use."""

from torch import nn


class Linear(nn.Linear):
    pass
