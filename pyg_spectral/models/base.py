"""What every model offers: the contract of timm's models."""

from typing import Any

from torch import Tensor, nn

from pyg_spectral.nn import Linear


class Model(nn.Module):
    r"""A model whose ``forward`` is :meth:`forward_head` of ``forward_features``.

    A subclass sets :obj:`head`, which is a linear layer or a sequence that ends in one, its width
    :obj:`head_hidden_size` before that layer, and :obj:`num_classes` and :obj:`num_features`.
    """

    head: nn.Module
    num_classes: int
    num_features: int
    head_hidden_size: int

    def new_classifier(self, num_classes: int) -> nn.Module:
        """The head's last layer, as the constructor makes it."""
        if num_classes < 0:
            raise ValueError(f"'num_classes' must not be negative, got {num_classes}")
        self.num_classes = num_classes
        return Linear(self.head_hidden_size, num_classes) if num_classes else nn.Identity()

    def get_classifier(self) -> nn.Module:
        """The head's last layer."""
        return self.head[-1] if isinstance(self.head, nn.Sequential) else self.head

    def reset_classifier(self, num_classes: int, global_pool: None = None) -> None:
        """Replaces the head's last layer by a new one, or with :obj:`0` classes removes it."""
        if global_pool is not None:
            raise ValueError("The pooling is part of the model: 'global_pool' must be None")
        layer = self.new_classifier(num_classes).to(next(self.parameters())).train(self.training)
        if isinstance(self.head, nn.Sequential):
            self.head[-1] = layer
        else:
            self.head = layer

    def forward_head(self, x: Any, pre_logits: bool = False) -> Any:
        """Logits from ``forward_features``, or with :obj:`pre_logits` the last layer's input."""
        if not pre_logits:
            return self.head(x)
        return self.head[:-1](x) if isinstance(self.head, nn.Sequential) else x

    def no_weight_decay(self) -> set[str]:
        """The names of all parameters but the weight matrices: biases, norms, tokens, dynamics."""
        return {name for name, value in self.named_parameters() if not _is_matrix(name, value)}


def _is_matrix(name: str, value: Tensor) -> bool:
    """Pruning and parametrisations keep a weight under a longer name."""
    is_weight = any(part.startswith("weight") for part in name.split("."))
    return is_weight and (nn.parameter.is_lazy(value) or value.dim() > 1)
