"""The manual and the help pages agree with the code, and lead where they say."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from comfyui_steerx import NODE_CLASS_MAPPINGS, WEB_DIRECTORY
from comfyui_steerx.cli.arguments import parser
from comfyui_steerx.nodes.help_pages import advice_in, fresh_pages

ROOT = Path(__file__).resolve().parents[1]
HELP = sorted((ROOT / WEB_DIRECTORY / "docs").glob("*.md"))
MANUAL = sorted(path for folder in (".", "docs", "demo") for path in (ROOT / folder).glob("*.md"))
every_page = pytest.mark.parametrize("page", MANUAL + HELP, ids=lambda path: path.relative_to(ROOT).as_posix())


def read(path):
    return path.read_text(encoding="utf-8")


def tokens(page):
    """The page's blocks, each followed by what is within it."""
    blocks = MarkdownIt().enable("table").parse(read(page))
    return [token for block in blocks for token in [block, *(block.children or [])]]


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    return [unquote(target) for target in targets if target and "://" not in target]


def anchors(page):
    """As GitHub makes them."""
    found = tokens(page)
    titles = [found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def lines_of_code(page, kind):
    blocks = [token.content.replace("\\\n", " ") for token in tokens(page) if token.type == kind]
    return [line for block in blocks for line in block.splitlines()]


def test_every_node_has_a_fresh_help_page_with_advice():
    stale = [path.name for path, text in fresh_pages(ROOT).items() if not path.exists() or read(path) != text]
    assert not stale, "run python -m comfyui_steerx.nodes.help_pages"
    assert {page.stem for page in HELP} == set(NODE_CLASS_MAPPINGS)
    for page in HELP:
        assert re.fullmatch(r"### Using it\n\n.+### If it goes wrong\n\n.+", advice_in(page), re.DOTALL), page.name
        assert not links(page), "ComfyUI's panel cannot follow a relative link"


def test_a_changed_schema_rewrites_its_page_and_keeps_the_advice(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "web" / "docs", tmp_path / "web" / "docs")
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    page, node = tmp_path / "web/docs/SteerXFitSplats.md", NODE_CLASS_MAPPINGS["SteerXFitSplats"]
    rate = ("FLOAT", {"tooltip": "Under <1>.", "default": 0.5, "min": 0, "max": 1})
    monkeypatch.setattr(node, "INPUT_TYPES", lambda: {"optional": {"rate": rate}})
    monkeypatch.setattr(node, "DESCRIPTION", "Fits.")
    inputs = "### Inputs\n\n**rate** *(FLOAT, 0 to 1, default 0.5)*<br>Under \\<1>.\n\n### Outputs"
    assert fresh_pages(tmp_path)[page].startswith(f"Fits.\n\n{advice_in(page)}\n\n{inputs}")


def test_the_help_pages_ship():
    patterns = tomllib.loads(read(ROOT / "pyproject.toml"))["tool"]["setuptools"]["package-data"]["comfyui_steerx"]
    assert set(HELP) <= {path for pattern in patterns for path in ROOT.glob(pattern)}
    left_out = {line.strip("/") for line in read(ROOT / ".comfyignore").split()}
    assert not left_out & {"web", "docs", "web/docs", "*.md"}


@every_page
def test_links_and_anchors_resolve(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_pages_that_code_and_help_name_exist():
    folders = ("nodes", "cli", "steering", "reconstruction", "benchmarks", "example_workflows")
    sources = [path for folder in folders for kind in ("*.py", "*.json") for path in (ROOT / folder).rglob(kind)]
    named = {(name, path.name) for path in sources + HELP for name in re.findall(r"\bdocs/[\w-]+\.md", read(path))}
    assert named and not {(name, source) for name, source in named if not (ROOT / name).exists()}


def test_examples_of_the_command_parse():
    """A synopsis, which has words in capitals or brackets, and a mention in a sentence must name true options."""
    commands = parser()._subparsers._group_actions[0].choices
    examples = 0
    for page in MANUAL + HELP:
        for kind in ("fence", "code_inline"):
            for line in lines_of_code(page, kind):
                if not (found := re.search(r"(?:^|bin/)steerx ([a-z].*)", line)):
                    continue
                words = shlex.split(found[1], comments=True)
                known = commands[words[0]]._option_string_actions
                assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= set(known), (page.name, line)
                if kind == "fence" and not re.search(r"\[|\b[A-Z]{3,}\b", found[1]):
                    examples += bool(parser().parse_args(words))
    assert examples >= 8


def test_every_benchmark_and_template_is_listed():
    runnable = {path.stem for path in (ROOT / "benchmarks").glob("*.py") if "__main__" in read(path)}
    assert runnable <= set(lines_of_code(ROOT / "docs/benchmarks.md", "code_inline"))
    assert {name for page in MANUAL for name in re.findall(r"benchmarks\.([a-z_]+)", read(page))} <= runnable | {"md"}
    templates = {path.stem for path in (ROOT / "example_workflows").glob("*.json")}
    pages = [ROOT / "docs/nodes.md", ROOT / "docs/video-models.md"]
    assert templates <= {name for page in pages for name in lines_of_code(page, "code_inline")}
