"""A Sphinx extension that turns links to files of the repository into links to the site's pages."""

import re

from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata

# The first four are the README's, which is one directory above the page that includes it.
LINK_TARGETS = {
    r"docs/(.+?)": r"\1",
    r"CHANGELOG\.md": "changelog.md",
    r"LICENSE": "../LICENSE",
    r"examples": "gallery/index.md",
    r"\.\./examples/(\w+)\.py": r"gallery/\1.md",
}


def rewrite_links(content: list[str]) -> None:
    for pattern, replacement in LINK_TARGETS.items():
        content[0] = re.sub(rf"\]\({pattern}\)", f"]({replacement})", content[0])


def setup(app: Sphinx) -> ExtensionMetadata:
    # Both events pass the text last, in a list of one item.
    for event in "source-read", "include-read":
        app.connect(event, lambda *arguments: rewrite_links(arguments[-1]))
    return {"parallel_read_safe": True}
