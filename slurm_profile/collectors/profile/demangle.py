"""A function's name as its author wrote it, without its parameters."""

import ctypes
import functools
import re
from collections.abc import Callable

# A module and its procedure, by GNU, by Intel and by LLVM.
_FORTRAN = (r"__(\w+?)_MOD_(\w+)", r"([a-z]\w*?)_mp_(\w+)_", r"_QM([a-z0-9_]+)P([a-z0-9_]+)")


def demangled(symbol: str) -> str:
    """A symbol's readable name. A compiler's copy, such as `f.isra.0`, gets its original's."""
    name = symbol
    if re.match(r"\w+\.(_omp|isra|part|const|cold)", symbol):
        name = symbol.partition(".")[0]
    for pattern in _FORTRAN:
        if parts := re.fullmatch(pattern, name):
            return "::".join(parts.groups())
    if name.startswith("_Z") and (demangle := _from_cxx_library()):
        plain = demangle(name.encode("latin-1"), None, None, ctypes.byref(ctypes.c_int()))
        return _without_parameters(plain.decode("utf-8", "replace")) if plain else name
    return name


@functools.cache
def _from_cxx_library() -> Callable[..., bytes | None] | None:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return None
    function.restype = ctypes.c_char_p
    return function


def _without_parameters(name: str) -> str:
    name = re.sub(r"^void |( \[clone .*\])$|::h[0-9a-f]{16}$", "", name)  # The last is Rust's hash.
    if not (found := re.search(r"\)( const| &&?)*$", name)):
        return name
    depth = 0
    for index in range(found.start(), 0, -1):
        depth += {")": 1, "(": -1}.get(name[index], 0)
        if not depth:
            return name[:index]
    return name
