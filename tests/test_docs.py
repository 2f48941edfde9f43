import re
import shlex
import shutil

import pytest

from densecap_d2.cli import main

from .helpers import ROOT

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *ROOT.glob("densecap_d2/*/*.md"),
]


@pytest.mark.parametrize("page", ["README.md", "docs/predicting.md", "docs/search.md"])
@pytest.mark.usefixtures("starter_trunk", "general_trunk")
def test_the_examples_run(page, demo_run, portrait, tmp_path, monkeypatch):
    (tmp_path / "output").mkdir()
    (tmp_path / "output" / "demo").symlink_to(demo_run[0])
    shutil.copy(portrait, tmp_path)
    monkeypatch.chdir(tmp_path)
    text = (ROOT / page).read_text(encoding="utf-8")
    programs = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    commands = re.findall(r"^(?:\.conda/bin/)?densecap ([^\[\n]*)", text, re.MULTILINE)
    assert programs
    for program in programs:
        exec(program, {})
    assert {main(shlex.split(command, comments=True)) for command in commands} == {0}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_source_files_exist(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = (page.parent / (target or page.name)).read_text("utf-8", errors="replace")
        headings = [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-")
            for h in re.findall("^#+ (.*)", linked, re.M)
        ]
        assert not anchor or anchor in headings
    for source in re.findall(r"`([\w/]+/\w+\.py)`", text):
        assert (ROOT / "densecap_d2" / source).exists() or (ROOT / source).exists()
