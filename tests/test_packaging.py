import ast
import tomllib

from support import ROOT


def test_the_wheel_gets_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for path in (ROOT / "slurm_profile").rglob("*.py")}
    assert {".".join(folder.parts) for folder in folders} - set(listed) == set()


def test_the_benchmarks_import_only_what_the_package_has():
    for path in (ROOT / "benchmarks").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("slurm_profile"):
                module = __import__(node.module, fromlist=[each.name for each in node.names])
                assert [each.name for each in node.names if not hasattr(module, each.name)] == []
