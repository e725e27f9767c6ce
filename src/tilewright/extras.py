"""Optional dependencies, which are imported only by what uses them."""

from importlib.util import find_spec

from tilewright.errors import InputError


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"this needs {missing[0]}, of the extra tilewright[{extra}]: "
            f"in Tilewright's checkout, run  pip install '.[{extra}]'"
        )
