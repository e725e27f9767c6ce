"""ONNX models, from opset 11 onwards."""

from tilewright.frontends.onnx.model import import_file, import_proto

__all__ = ["import_file", "import_proto"]
