"""Builds the README, these pages and an API reference into a site. It fails on a broken link."""

import logging
import re
import shutil
import sys
import tempfile
from pathlib import Path

from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort

from tpugen import Device

ROOT = Path(__file__).parents[1]
PACKAGES = ("tpugen", "tpugen.jax", "tpugen_hdl", "tpugen_synth")
_HIDDEN = {"tpugen_synth": ["tpugen_synth.flash.flash"]}  # by a module of the same name
_LINK = re.compile(r"\[([^\]]*)\]\((?!https:)([^)#]+)")
_USER_PAGES = ("usage", "training", "pods", "slices", "integration", "boards")


def api_settings() -> dict[str, object]:
    """Keeps the reference to the names that the users' pages show, as the rest may change."""
    text = "".join((ROOT / f"docs/{page}.md").read_text("utf-8") for page in _USER_PAGES)
    shown = set(re.findall(r"[`.]([a-z]\w*)[`(]", text))
    shown |= {name for name in vars(Device) if not name.startswith("_")}  # users implement these
    options = {"show_source": False, "show_root_heading": True, "inherited_members": True}
    options["filters"] = [f"^([A-Z].*|{'|'.join(sorted(shown))})$"]
    return {"paths": [str(ROOT / name) for name in ("host", "hdl", "synth")], "options": options}


def copy_linked(page: Path, root: Path, folder: Path) -> None:
    """Copies a file, and all that its links lead to, into the same places under `folder`."""
    copy = folder / page.relative_to(root)
    if page.is_file() and not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(page, copy)
        for _, target in _LINK.findall(page.read_text("utf-8")) if page.suffix == ".md" else ():
            copy_linked((page.parent / target).resolve(), root, folder)


def menu(readme: str) -> list[dict[str, object]]:
    """Follows the README's table of pages."""
    rows = re.findall(r"^\| (.*?) \| (\[.*) \|$", readme.partition("## Docs")[2], re.MULTILINE)
    tasks = [{task: [dict([link]) for link in _LINK.findall(pages)]} for task, pages in rows]
    return [*tasks, {"API": [{name: f"api/{name}.md"} for name in PACKAGES]}]


def build_site(site: Path, root: Path = ROOT) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        settings, pages = Path(scratch, "mkdocs.yml"), Path(scratch, "docs")
        copy_linked(root / "README.md", root, pages)
        (pages / "api").mkdir()
        for name in PACKAGES:
            (pages / f"api/{name}.md").write_text(
                "".join(f"::: {n}\n" for n in (name, *_HIDDEN.get(name, ())))
            )
        settings.write_text("site_name: tpugen\n")
        config = load_config(
            str(settings),
            site_dir=str(site.absolute()),
            nav=menu((root / "README.md").read_text("utf-8")),
            theme={"name": "readthedocs", "highlightjs": False},
            plugins=["search", {"mkdocstrings": {"handlers": {"python": api_settings()}}}],
            validation={"anchors": "warn", "unrecognized_links": "warn", "absolute_links": "warn"},
            use_directory_urls=False,  # so that it can be read from the disk
            strict=True,
        )
        try:
            build(config)
        except Abort:
            return False
    return True


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    built = build_site(site := Path(sys.argv[1]))
    print(f"Wrote {site / 'index.html'}" if built else "The links above are broken")
    sys.exit(not built)
