"""Find Python code that saves a line at the reader's cost, and folders with too many files.

It prints one line for each, and exits 1 if there are any.
"""

import argparse
import ast
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder with more files than this no longer fits on one screen.
MOST_FILES = 24
FLAG_NAME = re.compile(r"_?(is|has|was|may|can|never)_")


def is_condition(node: ast.expr) -> bool:
    """Whether an expression looks like a truth value, by its form or its name."""
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in ("bool", "any", "all")
    if isinstance(node, ast.BoolOp):
        return isinstance(node.op, ast.And) or all(map(is_condition, node.values))
    name = getattr(node, "id", None) or getattr(node, "attr", "")
    return isinstance(node, ast.Compare) or bool(FLAG_NAME.match(name))


def problems(node: ast.AST) -> Iterator[tuple[int, str]]:
    """The line and the description of each dense habit that a node shows."""
    match node:
        case ast.BinOp(op=ast.Mult()) if is_condition(node.left) or is_condition(node.right):
            yield node.lineno, "a product stands for an `if`"
        case ast.comprehension(iter=ast.List(elts=[item])) if not isinstance(item, ast.Starred):
            yield node.iter.lineno, "a loop over one item stands for an assignment"
        case ast.Starred(value=ast.Tuple()):
            yield node.lineno, "a starred tuple packs several items on a line"
        case ast.IfExp(body=ast.IfExp()) | ast.IfExp(orelse=ast.IfExp()):
            yield node.lineno, "conditional expressions are nested"


def dense_places(root: Path) -> Iterator[str]:
    paths = sorted(root.rglob("*.py")) if root.is_dir() else [root]
    for path in paths:
        tree = ast.parse(path.read_bytes(), path)
        for line, text in sorted(found for node in ast.walk(tree) for found in problems(node)):
            yield f"{path}:{line}: {text}"


def crowded_folders(root: Path) -> Iterator[str]:
    """The folders with too many files. Hidden files and Python's caches do not count."""
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if _counts(name))
        count = sum(map(_counts, files))
        if count > MOST_FILES:
            yield f"{folder}: {count} files, and a folder may have {MOST_FILES}"


def _counts(name: str) -> bool:
    return not name.startswith(".") and name != "__pycache__"


def _existing_path(text: str) -> Path:
    if not os.path.exists(text):
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, text in (("--code", "Python to read"), ("--folders", "folders whose files to count")):
        parser.add_argument(
            flag, nargs="+", default=[], type=_existing_path, metavar="PATH", help=text
        )
    args = parser.parse_args()
    found = [line for root in args.code for line in dense_places(root)]
    found += [line for root in args.folders for line in crowded_folders(root)]
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
