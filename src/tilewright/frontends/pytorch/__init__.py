"""PyTorch modules, through `torch.export`."""

from tilewright.frontends.pytorch.module import import_file, import_module

__all__ = ["import_file", "import_module"]
