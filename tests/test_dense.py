"""The lint for dense code and crowded folders."""

import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parent.parent / "tools/dense.py"


def lint(*arguments):
    done = subprocess.run([sys.executable, TOOL, *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("text * (not allowed)", "a product"),
        ("[note] * job.is_short", "a product"),
        ("[y for x in xs for y in [f(x)]]", "a loop over one item"),
        ("f(*(a, b), c)", "a starred tuple"),
        ("a if b else c if d else e", "conditional expressions"),
    ],
)
def test_a_dense_place_is_named_by_its_line(tmp_path, code, words):
    (tmp_path / "dense.py").write_text(f"\n{code}\n")
    status, output = lint("--code", tmp_path)
    assert status == 1
    assert output.startswith(f"{tmp_path}/dense.py:2: {words}")


def test_plain_code_passes(tmp_path):
    (tmp_path / "plain.py").write_text("f(*words, width * 2, a if b else c, [x for x in [*xs]])\n")
    assert lint("--code", tmp_path) == (0, "")


def test_a_folder_may_have_24_files_beside_caches(tmp_path):
    for folder in ("pages", "__pycache__"):
        (tmp_path / folder).mkdir()
        for number in range(24):
            (tmp_path / folder / str(number)).touch()
    (tmp_path / "__pycache__/more").touch()
    assert lint("--folders", tmp_path) == (0, "")
    (tmp_path / "pages/more").touch()
    assert lint("--folders", tmp_path) == (
        1,
        f"{tmp_path}/pages: 25 files, and a folder may have 24\n",
    )
