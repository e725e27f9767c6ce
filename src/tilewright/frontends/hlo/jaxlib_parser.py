"""A script, and the only user of jaxlib's private parsers: source in, HloModuleProto out.

Its argument is `hlo` or `stablehlo`. It fails with the reason in place of the module: with status 1 if
the source is at fault, and 2 if the parser is no longer where it was.
"""

import sys
from importlib import import_module


def convert(language: str, source: bytes) -> bytes:
    if language == "hlo":
        module = import_module("jaxlib._hlo").hlo_module_from_text(source.decode())
    else:
        parse = import_module("jaxlib._jax").mlir.mlir_module_to_xla_computation
        module = parse(source, use_tuple_args=False, return_tuple=False)
    return bytes(module.as_serialized_hlo_module_proto())


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(convert(sys.argv[1], sys.stdin.buffer.read()))
    except Exception as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(2 if isinstance(error, ImportError | AttributeError | TypeError) else 1)
