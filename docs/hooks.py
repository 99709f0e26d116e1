"""MkDocs hooks. The pages also link to files of the repository, which the site does not hold."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

DOCS = Path(__file__).resolve().parent


def on_files(files: Files, config: Any) -> None:
    """Add the changelog, which lies at the top of the repository."""
    text = (DOCS.parent / "CHANGELOG.md").read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "CHANGELOG.md", content=text))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Turn each link that leaves docs/ into the path of its file in the repository."""

    def replace(link: re.Match[str]) -> str:
        target = (DOCS / page.file.src_uri).parent.joinpath(link[2]).resolve()
        if target.is_relative_to(DOCS) or not target.exists():
            return link[0]
        path = target.relative_to(DOCS.parent).as_posix()
        if path == "CHANGELOG.md":
            return f"[{link[1]}]({link[2].removeprefix('../')})"
        return f"`{path}`" if path.endswith(link[1]) else f"{link[1]} (`{path}`)"

    return re.sub(r"\[([^\]]+)\]\((\.\./[^)#]+)\)", replace, markdown)
