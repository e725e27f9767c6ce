"""What to tell a programmer whose code broke one of the chip's rules."""

from collections.abc import Mapping

from tilewright.arrays import Array
from tilewright.assembly.disassembler import describe
from tilewright.assembly.emulator.state import SUPERVISOR, Record, Stop
from tilewright.assembly.source import Line
from tilewright.errors import CheckError


class Fault(CheckError):
    """Machine code broke a rule of the chip as it ran, or did not end."""


_RULES = {
    Stop.BARRIER: "sync {0} waits for other tiles, and this tile is alone. sync 2 waits for its workers",
    Stop.TIME: "the call has not returned after {clock:,} cycles, and may never end (see max_cycles)",
    Stop.NOT_EXECUTABLE: "execution goes on at {0:#x}, but code runs only from aligned words of region 0",
    Stop.UNKNOWN_WORD: "the word {0:#010x} is not a known instruction",
    Stop.NO_SUCH_REGISTER: "the usable registers are m0 to m11, a0 to a7, the zeros, and m12 and m13 to read",
    Stop.WRONG_CONTEXT: "this context cannot run it. Only workers have bundles, rpt, a registers, m12 and "
    "m13, and only the supervisor starts workers and loads weights",
    Stop.BAD_BUNDLE: "a bundle holds a main instruction and then an aux one, both with bit 31 set",
    Stop.DOUBLE_WRITE: "the two halves of a bundle may not write the same register",
    Stop.REPEAT_ALIGNMENT: "the body of an rpt must start on an 8-byte boundary, and this one is at {0:#x}",
    Stop.REPEAT_BODY: "the body of an rpt holds only bundles, and no branch, rpt, exit, trap or CSR access",
    Stop.REPEAT_COUNT: "the count of an rpt must be below 4,096, and this one is {0:,}",
    Stop.MISALIGNED: "misaligned access: {1} bytes at {0:#x} are not aligned to their size",
    Stop.OUTSIDE_MEMORY: "the address {0:#x} is outside the tile's memory",
    Stop.WIDE_LOAD: "a 128-bit load needs region 1, and {0:#x} is in region 0",
    Stop.BANK_CLASH: "bank clash: one instruction uses {0:#x} and {1:#x}, which are in the same bank",
    Stop.STORE_IN_CODE: "the store at {0:#x} is into an element that holds code",
    Stop.WORKERS_RUNNING: "workers are still running. Use sync 2 before runall, loading weights or returning",
    Stop.WEIGHT_INDEX: "{1} bytes at weight register {0} do not fit in the 64 that there are",
    Stop.FLAGS: "the meaning of {0} as this instruction's last operand is not known",
    Stop.PRODUCT_FORMAT: "FP_INFMT is {0} and FP_ISCL is {1}. An FP8 product needs FP_INFMT to be 3, "
    "and an F16 product needs both to be 0",
    Stop.CAST_FORMAT: "FP_NFMT is {0}. An FP8 conversion needs it to be 2, which selects 1-4-3",
    Stop.NO_SUCH_CSR: "CSR {0} is not one that this context is known to reach in this way",
    Stop.TRAP: "trap {0}",
}


def fault(tile: Record, words: Array, lines: Mapping[int, Line]) -> Fault:
    """The error for a tile that has stopped, with the instruction and its source line."""
    reason, who = Stop(tile["stop"]), int(tile["stopped_context"])
    if reason is Stop.TIME:
        who = next(
            (worker for worker in range(SUPERVISOR) if tile["contexts"]["running"][worker]), SUPERVISOR
        )
    rule = _RULES[reason].format(*tile["details"].tolist(), clock=int(tile["clock"]))
    address = int(tile["contexts"]["current"][who])
    index = (address - int(tile["memory_start"])) // 4
    name = "the supervisor" if who == SUPERVISOR else f"worker {who}"
    if index < 0:
        return Fault(f"{name}: {rule}")
    text, _ = describe(words[index : index + 2].tolist(), address, {})
    where = f"{name} at {address:#x}: {text}"
    if address in lines:
        return Fault(f"{lines[address].explain(rule)}\n    {where}")
    return Fault(f"{rule}\n    {where}")
