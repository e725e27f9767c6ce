"""Registers and control and status registers (CSRs), as the assembly language names them."""

import re
from functools import lru_cache
from typing import NamedTuple

from tilewright.errors import InputError

WSR = 1
FP_CLR, FP_CTL, TAS, FP_NFMT, FP_SCL = 1, 2, 8, 9, 10
FP_ICTL, FP_INFMT, FP_ISCL, CCCSLOAD = 32, 49, 51, 80
FIRST_WORKER_BASE = 33
"""The first of six CSRs of the supervisor, each of which gives a worker its `$mworker_base`."""

CSRS = {
    "WSR": WSR,  # a worker's `get`
    "FP_CLR": FP_CLR,  # these five are reached by `uput` and `uget`
    "FP_CTL": FP_CTL,
    "TAS": TAS,
    "FP_NFMT": FP_NFMT,
    "FP_SCL": FP_SCL,
    "FP_ICTL": FP_ICTL,  # these four are the supervisor's
    "FP_INFMT": FP_INFMT,
    "FP_ISCL": FP_ISCL,
    "CCCSLOAD": CCCSLOAD,
}

_ALIASES = {
    "bp": "m8",
    "fp": "m9",
    "lr": "m10",
    "sp": "m11",
    "mworker_base": "m12",
    "mvertex_base": "m13",
    "mzero": "m15",
    "azero": "a15",
    "azeros": "a14:15",
}
_REGISTER = re.compile(r"\$(\w+(?::[am]?\d+)?)(?::(B|BL|BU))?(\+=)?")
_NUMBERED = re.compile(r"([am])(\d+)(?::[am]?(\d+))?")


class Register(NamedTuple):
    """One register, or an aligned pair or quad."""

    file: str  # "m" or "a"
    first: int
    length: int = 1
    broadcast: str = ""
    steps: bool = False

    def __str__(self) -> str:
        text = f"${self.file}{self.first}"
        if self.length > 1:
            text += f":{self.first + self.length - 1}"
        if self.broadcast:
            text += f":{self.broadcast}"
        return f"{text}+=" if self.steps else text

    @property
    def names(self) -> set[str]:
        return {f"${self.file}{self.first + i}" for i in range(self.length)}


MZERO, AZERO, AZEROS = Register("m", 15), Register("a", 15), Register("a", 14, 2)


@lru_cache(maxsize=1024)
def parse_register(text: str) -> Register | None:
    """The register that `text` names, or None if it is something else."""
    whole = _REGISTER.fullmatch("".join(text.split()))
    numbered = _NUMBERED.fullmatch(_ALIASES.get(whole[1], whole[1])) if whole else None
    if not whole or not numbered:
        return None
    first = int(numbered[2])
    last = int(numbered[3] or first)
    length = last - first + 1
    if last > 15:
        raise InputError(f"there is no register {text}: their numbers run from 0 to 15")
    if length not in (1, 2, 4) or first % length:
        raise InputError(f"{text} is not a pair or a quad that starts at a multiple of its length")
    return Register(numbered[1], first, length, whole[2] or "", bool(whole[3]))
