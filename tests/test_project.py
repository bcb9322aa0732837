"""The manual's code runs, the experiments agree with their known answers, and imports point down."""

import ast
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_in_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), names)
    assert "jc" in names


@pytest.mark.parametrize("script", sorted(ROOT.glob("experiments/*.py")), ids=lambda script: script.stem)
def test_an_experiment_passes_its_own_check(script, monkeypatch, capsys):
    monkeypatch.setenv("CHAINS", "20000")
    runpy.run_path(str(script))
    assert "known" in capsys.readouterr().out


def test_imports_point_down_the_documented_list():
    table = (ROOT / "docs/architecture.md").read_text("utf-8").split("##")[0]
    layers = [*re.findall(r"`(\w+)`", "".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))), "version"]
    for path in ROOT.glob("jaxchains/*/**/*.py"):
        own = layers.index(path.relative_to(ROOT).parts[1])
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxchains"):
                used = node.module.split(".")[1:2] or [name.name for name in node.names]
                assert min(map(layers.index, used)) >= own, f"{path} imports {used}"
