"""A MkDocs hook that lets the manual link to files outside docs/.

Pages use ordinary relative links, which work on GitHub. For the site, this hook adds the README, the contributing guide
and the changelog as pages, and adds a plain-text copy of every other file that a page links to. MkDocs then checks
those links and their anchors as it checks any other.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
ROOT_PAGES = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "CHANGELOG.md": "changelog.md"}
# Code is matched first, so that what looks like a link inside it is left alone.
CODE_OR_LINK = re.compile(r"```.*?```|`[^`]*`|(?<=\]\()(?P<path>[\w./-]+)(?=[#)])", re.DOTALL)


def _site_path(path):
    """Return the place in the site of a file of the repository."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return ROOT_PAGES.get(path, f"repository/{path}.txt")


def _target(page, link):
    """Return the file of the repository that a link on this page of the site refers to."""
    directory = "" if page in ROOT_PAGES.values() else posixpath.dirname(f"docs/{page}")
    return posixpath.normpath(posixpath.join(directory, link))


def on_files(files, config):
    def add(path):
        content, inclusion = (ROOT / path).read_bytes(), InclusionLevel.INCLUDED
        files.append(File.generated(config, _site_path(path), content=content, inclusion=inclusion))

    for path in ROOT_PAGES:
        add(path)
    linked = {
        _target(page.src_uri, match["path"])
        for page in files.documentation_pages()
        for match in CODE_OR_LINK.finditer(page.content_string)
        if match["path"]
    }
    for path in sorted(linked - ROOT_PAGES.keys()):
        if not path.startswith(("docs/", "../", "/")) and (ROOT / path).is_file():
            add(path)
    return files


def on_page_markdown(markdown, page, **_):
    source = page.file.src_uri

    def relink(match):
        if not match["path"]:
            return match[0]
        return posixpath.relpath(_site_path(_target(source, match["path"])), posixpath.dirname(source) or ".")

    return CODE_OR_LINK.sub(relink, markdown)
