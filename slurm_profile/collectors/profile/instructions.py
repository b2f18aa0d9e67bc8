"""Find x86 floating-point code that a build for a newer CPU would speed up.

That is code in SSE's narrow vectors, and simple loops over arrays that take one number at a time.
A loop with decisions or calls inside is left alone, since a compiler would not widen it either.
"""

import re
from collections.abc import Callable

import capstone

SCALAR = 0
SSE = 1
# Floating-point arithmetic of SSE. AVX's instructions have a `v` in front.
_ARITHMETIC = re.compile(r"(?:add|sub|mul|div|r?sqrt|rcp|min|max|hadd)([sp])[sd]$")
_IN_ARRAY = re.compile(r"\[(?!r[ibs]p(?: [+-] (?:0x\w+|\d))?\])")
_LOOK_BYTES = 400
_LOOP_BYTES = 400
_WINDOW = 24
_MOST_LOOKS = 300

_Instruction = tuple[int, int, str, str]


def narrow_shares(read: Callable[[int, int], bytes], times: dict[int, float]) -> list[float]:
    """Of the time at these offsets of a file, the shares in `SCALAR` and in `SSE` code."""
    machine = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)

    def code(start: int, size: int) -> list[_Instruction]:
        return list(machine.disasm_lite(read(start, size), start))

    found, judged = [0.0, 0.0], 0.0
    known: list[tuple[int, int, int | None]] = []
    for offset in sorted(times, key=times.__getitem__, reverse=True):
        stretch = next((each for each in known if each[0] <= offset < each[1]), None)
        if stretch is None and len(known) < _MOST_LOOKS:
            known.append(stretch := _judged(offset, code))
        if stretch:
            judged += times[offset]
            if stretch[2] is not None:
                found[stretch[2]] += times[offset]
    return [part / (judged or 1) for part in found]


def _judged(
    offset: int, code: Callable[[int, int], list[_Instruction]]
) -> tuple[int, int, int | None]:
    """The loop around that offset, or else the code that follows it, and what sort it is."""
    ahead = code(offset, _LOOK_BYTES)
    loop = []
    for at, size, name, operands in ahead:
        target = _target(name, operands)
        if target is not None and at + size - _LOOP_BYTES <= target <= offset:
            loop = code(target, at + size - target)
        if loop or name in ("ret", "jmp"):
            break
    body = loop or ahead[:_WINDOW]
    if not body:
        return offset, offset + 1, None
    start, end = body[0][0], body[-1][0] + body[-1][1]
    widths = [found[1] for each in body if (found := _ARITHMETIC.match(each[2]))]
    if widths.count("p") >= max(len(body) / 6, widths.count("s")):
        return start, end, SSE
    decides = any(
        name == "call" or start <= (_target(name, operands) or 0) < end
        for _, _, name, operands in body[:-1]
    )
    leaves = sum(name[0] == "j" for _, _, name, _ in body[:-1])
    on_arrays = any("xmm" in each[3] and _IN_ARRAY.search(each[3]) for each in body)
    simple = loop and on_arrays and not decides and leaves <= 1
    return start, end, SCALAR if simple and widths and len(widths) >= len(body) / 40 else None


def _target(name: str, operands: str) -> int | None:
    return int(operands, 16) if name[0] == "j" and operands.startswith("0x") else None
