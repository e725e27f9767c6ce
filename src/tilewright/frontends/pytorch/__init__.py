"""PyTorch modules, through `torch.export`."""

from tilewright.frontends.pytorch.module import import_module

__all__ = ["import_module"]
