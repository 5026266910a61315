"""Rewrites what the help pages take from the schemas: python -m comfyui_steerx.nodes.help_pages

ComfyUI shows a node's page, from web/docs, in place of its description and its table of sockets, so it holds both.
The advice, from a page's first heading to its inputs, is written by hand and kept.
"""

import re
from pathlib import Path
from typing import Any

from . import NODE_CLASS_MAPPINGS
from .base import Input

ROOT = Path(__file__).parents[1]
NODES: dict[str, Any] = NODE_CLASS_MAPPINGS
INDEX_HEADER = "| Menu | Nodes |\n"
INPUTS, OUTPUTS = "### Inputs", "### Outputs"
LARGEST_SHOWN = 2**32  # a seed's range tells nobody anything


def fresh_pages(root: Path) -> dict[Path, str]:
    """Each node's page, and the manual's index of them, as they should be."""
    pages = {root / "web" / "docs" / f"{name}.md": node for name, node in NODES.items()}
    texts = {path: page(node, advice_in(path)) for path, node in pages.items()}
    manual = root / "docs" / "nodes.md"
    return texts | {manual: manual.read_text(encoding="utf-8").partition(INDEX_HEADER)[0] + index()}


def advice_in(path: Path) -> str:
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    found = re.search(r"^#.*", text.partition(INPUTS)[0], re.MULTILINE | re.DOTALL)
    return found[0].strip() if found else ""


def page(node: Any, advice: str) -> str:
    """Each socket is a paragraph, because the panel is too narrow for a table."""
    schema = node.INPUT_TYPES()
    inputs = [
        entry(name, facts(spec, group == "optional"), spec[1]["tooltip"])
        for group in ("required", "optional")
        for name, spec in schema.get(group, {}).items()
    ]
    names = getattr(node, "RETURN_NAMES", node.RETURN_TYPES)
    outputs = [entry(*output) for output in zip(names, node.RETURN_TYPES, node.OUTPUT_TOOLTIPS, strict=True)]
    parts = [node.DESCRIPTION, advice, INPUTS, *(inputs or ["None."]), OUTPUTS, *(outputs or ["None."])]
    return "\n\n".join(filter(None, parts)) + "\n"


def entry(name: str, about: str, tooltip: str) -> str:
    return f"**{name}** *({about})*<br>" + re.sub(r"([*<\[~\\])", r"\\\1", tooltip)


def facts(spec: Input, optional: bool) -> str:
    """A choice's options are left to its menu, since some depend on the ComfyUI and its files."""
    kind, options = spec
    words = [kind if isinstance(kind, str) else "choice"]
    if options.get("max", LARGEST_SHOWN) < LARGEST_SHOWN:
        words.append(f"{options['min']} to {options['max']}")
    if (default := options.get("default", "")) != "":
        words.append(f"default {str(default).lower() if isinstance(default, bool) else default}")
    elif optional:
        words.append("optional")
    return ", ".join(words)


def index() -> str:
    menus: dict[str, list[str]] = {}
    for name, node in NODES.items():
        menus.setdefault(node.CATEGORY.removeprefix("SteerX/"), []).append(f"[{node.TITLE}](../web/docs/{name}.md)")
    return INDEX_HEADER + "|---|---|\n" + "".join(f"| {menu} | {', '.join(links)} |\n" for menu, links in menus.items())


if __name__ == "__main__":
    for path, text in fresh_pages(ROOT).items():
        path.write_text(text, encoding="utf-8", newline="\n")
