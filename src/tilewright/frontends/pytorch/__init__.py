"""PyTorch modules, through `torch.export`."""

from tilewright.frontends.pytorch.module import Function, import_file, import_module

__all__ = ["Function", "import_file", "import_module"]
