"""The Python examples of the README and the manual run, and their links lead somewhere."""

import re
import runpy

import pytest

import seed_dist
from seed_dist._src.parametric import diagnostics
from tests.running import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = "\n".join(examples(page))
    if "tf2onnx" in source:
        pytest.importorskip("tf2onnx")  # `make test-oldest` has none.
    (tmp_path / "example.py").write_text(source)  # AutoGraph reads source from the file.
    runpy.run_path("example.py")
    promised = re.findall(r"^print\(.*\)  # (.*)$", source, re.MULTILINE)
    printed = capsys.readouterr().out.splitlines()
    assert printed
    assert [line for line in printed if line in promised] == promised


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not heading or heading in anchors(target), (page.name, path, heading)


def test_every_public_name_and_cause_is_documented():
    text = "".join((ROOT / "docs" / name).read_text() for name in ("api.md", "debugging.md"))
    methods = [name for name in vars(seed_dist.ParametricDistribution) if name[0] != "_"]
    assert [
        n for n in (*seed_dist.__all__, *methods, *diagnostics._ADVICE) if f"`{n}" not in text
    ] == []
