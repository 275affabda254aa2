"""A Sphinx extension that writes docs/gallery/, with one page for each script in examples/.

No script is run. The picture of examples/NAME.py is docs/NAME.png, which is required if the script
calls `savefig`.
"""

import ast
import shutil
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata


def write_gallery(app: Sphinx) -> None:
    directory = Path(app.srcdir, "gallery")
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    plot_cards, text_cards = [], []
    for script in sorted(Path(app.srcdir).parent.glob("examples/*.py")):
        source = script.read_text(encoding="utf-8")
        module = ast.parse(source)
        description = ast.get_docstring(module) or ""
        summary = description.partition("\n\n")[0]
        has_picture = "savefig(" in source
        picture = f"![The plot of {script.name}](../{script.stem}.png)"
        # Sphinx links a picture that has a width to its full size.
        scaled_picture = f'{picture}{{width="100%"}}' if has_picture else ""
        page = (
            f"# {script.name}\n\n{description}\n\n{scaled_picture}\n\n"
            f"```sh\npython examples/{script.name}\n```\n\n## Source\n\n"
            f"```{{literalinclude}} ../../examples/{script.name}\n"
            f":lines: {module.body[1].lineno}-\n```\n"
        )
        (directory / f"{script.stem}.md").write_text(page, encoding="utf-8")
        card = f"- [**{script.name}**]({script.stem}.md)\n  {summary}\n"
        if has_picture:
            plot_cards.append(f"{card}  [{picture}]({script.stem}.md)\n")
        else:
            text_cards.append(card)
    index = (
        "# Examples\n\nRun the scripts from the repository root.\n\n"
        f"## Plots\n\n```{{container}} gallery\n{''.join(plot_cards)}```\n\n"
        f"## Text output\n\n```{{container}} gallery\n{''.join(text_cards)}```\n\n"
        "```{toctree}\n:hidden:\n:glob:\n\n*\n```\n"
    )
    (directory / "index.md").write_text(index, encoding="utf-8")


def setup(app: Sphinx) -> ExtensionMetadata:
    app.connect("builder-inited", write_gallery)
    return {"parallel_read_safe": True}
