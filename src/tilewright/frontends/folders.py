"""What a Hugging Face folder holds, as far as can be said without importing `transformers`."""

import os
from pathlib import Path

WEIGHT_FILES = (".safetensors", ".bin", ".index.json", ".gguf", ".h5", ".msgpack", ".onnx", ".pt", ".pth")
"""How their names end. A folder that has any of these is meant to have weights, even unreadable ones."""


def is_only_configured(name: str) -> bool:
    """Whether it is a folder that has a model's configuration, and no file of weights."""
    folder = Path(name)
    if not os.path.isfile(folder / "config.json"):  # noqa: PTH113 (Path.is_file raises on a very long name)
        return False
    return not any(file.name.endswith(WEIGHT_FILES) for file in folder.iterdir())
