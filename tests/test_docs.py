import ast
import re
import runpy
import shlex
from pathlib import Path

import pytest

from demur.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [code for language, code in found if language in languages]


def test_the_reference_is_current():
    reference = runpy.run_path(str(ROOT / "docs/write_reference.py"))["reference"]()
    assert (ROOT / "docs/reference.md").read_text(encoding="utf-8") == reference, "make reference"


@each_page
def test_commands_and_code_parse(page):
    for line in "\n".join(blocks(page, "", "sh")).replace("\\\n", " ").splitlines():
        if command := re.match(r"(?:\$ )?demur (\w[^|<>&]*)", line):
            name, *arguments = shlex.split(command[1], comments=True)
            main.commands[name].make_context(name, arguments)
    for code in blocks(page, "python"):
        ast.parse(code)


@each_page
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in slugs, link
