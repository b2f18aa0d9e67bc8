"""What a line's text says about the memory that it keeps."""

import re

# A line that stores something in a list, a set or a dictionary.
_STORING_CALL = re.compile(r"\.(append(left)?|extend|add|insert|update|setdefault|put)\(")
_STORING_OPERATOR = re.compile(r"\] *\+?=[^=]|\+= *\[")
# A line that ends in a single number, as `losses.append(loss.item())` does.
_NUMBER = re.compile(
    r"(\.(item|mean|sum|min|max|std)\(\)|[(=] *(float|int|len)\([^,]*\))\)? *(#.*)?$"
)
_EXTENDING = re.compile(
    r"\s*([\w.]+) *= *[\w.]*\b(concat|concatenate|cat|[hv]stack|append)\(\W*\1\b"
)
_CALL = re.compile(r"(\w+)\(")
# The calls whose result is about as large as what they were given.
_COPYING_CALLS = frozenset(
    {"array", "astype", "clone", "copy", "cpu", "deepcopy", "detach", "numpy", "tobytes", "tolist"}
)


def stores_something(text: str) -> bool:
    return bool(_STORING_CALL.search(text) or _STORING_OPERATOR.search(text))


def keeps_something(text: str) -> bool:
    """Whether the line stores something that may be large."""
    return stores_something(text) and not _NUMBER.search(text)


def keeps_a_copy(text: str) -> bool:
    """Whether a line that keeps something can spend its time only on filling that.

    So it is with `kept.append(a.copy())` or `kept.append(a * 2)`, and not `kept.append(score(a))`.
    """
    calls = _CALL.findall(_STORING_CALL.sub(" ", text))
    if calls:
        return _COPYING_CALLS.issuperset(calls)
    return _STORING_CALL.search(text) is not None


def extends_itself(text: str) -> bool:
    """Whether the line is like `table = pd.concat([table, more])`."""
    return _EXTENDING.match(text) is not None
