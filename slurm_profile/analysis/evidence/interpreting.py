"""Tell a loop that Python interprets from the C code of its built-in functions and modules.

Both lie in the interpreter's files, so a profile counts both as `python`. A stripped Python names
only the functions that it exports. Those are enough here.
"""

import re

from slurm_profile.model.job_profile import Profile
from slurm_profile.model.profile import PYTHON, PythonHotspot

# The functions that run bytecode, and those that every operation on a number calls.
_BYTECODE = re.compile(
    r"_?PyEval_EvalFrame|_TAIL_CALL_|PyNumber_|PyLong_FromLong|PyFloat_FromDouble"
    r"|PyComplex_FromCComplex"
)
# The functions that make, search and parse text, but not those that index or compare strings.
_TEXT = re.compile(
    r"_?PyUnicode(_New|_From|_Format|_Join|_Decode|Writer)|_?PyBytes_From|_Py_dg_|_?sre_"
    r"|r?split|replace|unicode_(r?split|replace|join|upper|lower)"
)
_PARSER_LIBRARY = re.compile(r"(_json|_csv|_pickle|pyexpat|_elementtree)\.")
# The standard library's Python code around such parsers.
_PARSER_FILE = re.compile(r"/lib(64)?/python[\d.]+t?/(json/|re/|xml/|(re|csv|pickle)\.py)")

# Bytecode has 25 to 90% of an interpreted loop's time, and up to 12% around long calls of C code.
_LEAST_BYTECODE_SHARE = 0.17
_USUAL_BYTECODE_SHARE = 0.4
# Many short calls on text take much bytecode too, but NumPy and Numba can't replace them.
_MOST_TEXT_PER_BYTECODE = 0.4


def importing_s(profile: Profile) -> float:
    """The CPU time in Python's own machinery for imports, which is about half of what they take."""
    hot = profile.python_hotspots
    return sum(each.cpu_s for each in hot if each.file.startswith("<frozen importlib"))


def is_interpreted_loop(profile: Profile, function: PythonHotspot) -> bool:
    """Whether the function's time goes to running bytecode. False if the profile can't tell."""
    bytecode_s = text_s = 0.0
    for each in profile.hotspots:
        if each.kind != PYTHON:
            continue
        if _BYTECODE.match(each.function):
            bytecode_s += each.cpu_s
        elif _TEXT.match(each.function) or _PARSER_LIBRARY.match(each.library):
            text_s += each.cpu_s
    if text_s > _MOST_TEXT_PER_BYTECODE * bytecode_s:
        return False
    parsers_s = sum(
        each.cpu_s for each in profile.python_hotspots if _PARSER_FILE.search(each.file)
    )
    if parsers_s > function.inside_s / 2:
        return False
    python_s = profile.share(PYTHON) * profile.cpu_s
    own_s = min(function.inside_s, python_s)
    # Native samples don't say which Python function ran, so the bytecode may be the others'.
    others_bytecode_s = _USUAL_BYTECODE_SHARE * (python_s - own_s)
    return bytecode_s - others_bytecode_s >= _LEAST_BYTECODE_SHARE * own_s
