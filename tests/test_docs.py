"""The manual's examples run, and its links resolve."""

import re
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import unbraid
from unbraid._api.options import DEFAULTS
from unbraid._cli import main
from unbraid._families.definitions import DEFINITIONS
from unbraid._formula.builtin_curves import BUILTIN_CURVES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_page(page):
    return page.read_text(encoding="utf-8")


def read_prose(page):
    return BLOCK.sub("", read_page(page))


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    """Several pages start from the demo's files, which are made only once."""
    directory = tmp_path_factory.mktemp("demo") / "unbraid-demo"
    assert main(["demo", "-o", str(directory)]) == 0
    return directory


@for_each_page
@pytest.mark.filterwarnings("error::unbraid.FitWarning")
def test_examples_run(page, run, request):
    text, names = read_page(page), {}
    if "unbraid-demo/" in text:
        shutil.copytree(request.getfixturevalue("demo_directory"), "unbraid-demo")
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            # The padding gives a traceback the page's own line numbers.
            padding = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(padding + code, str(page), "exec"), names)
        elif language == "toml":
            Path("example.toml").write_text(code, encoding="utf-8")
            unbraid.Model.load("example.toml")
        elif language == "sh":
            commands = [shlex.split(line, comments=True) for line in code.splitlines()]
            if all(words[:1] == ["unbraid"] for words in commands):
                for words in commands:
                    if words != ["unbraid", "demo"]:
                        run(shlex.join(words[1:]))
    plt.close("all")


@for_each_page
def test_links_resolve(page):
    without_code = re.sub(r"`[^`]*`", "", read_prose(page))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", without_code):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


def test_the_readme_lists_every_page():
    readme = read_page(ROOT / "README.md")
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize(
    ("page_name", "names"),
    [
        ("reference.md", {*unbraid.__all__, *DEFAULTS} - {"__version__"}),
        ("formulas.md", BUILTIN_CURVES),
        ("noise.md", DEFINITIONS),
    ],
    ids=["reference", "formulas", "noise"],
)
def test_every_name_is_documented(page_name, names):
    text = read_page(ROOT / "docs" / page_name)
    assert [name for name in names if not re.search(f'`"?{name}["`(]', text)] == []
