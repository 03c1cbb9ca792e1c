"""The default corpus: the English documentation inside Python's own standard library."""

import ast
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

from pretrain_jax import files

_SKIPPED = {"test", "tests", "idle_test", "site-packages", "dist-packages", "lib2to3", "encodings"}
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def python_docs() -> Path:
    """A text file of the language reference and all docstrings, written on first use."""
    path = files.cache_folder("python_docs") / f"{files.fingerprint(sys.version)}.txt"
    if not path.exists():
        from pydoc_data.topics import topics

        documents = map(_prose, [*topics.values(), *_docstrings()])
        files.write_text(path, "\n\n".join(dict.fromkeys(filter(None, documents))))
    return path


def _docstrings() -> Iterator[str]:
    """One document for each top-level definition. Modules are parsed, never imported."""
    root = Path(sysconfig.get_path("stdlib"))
    tops = [path for path in sorted(root.iterdir()) if path.name not in _SKIPPED]
    for path in (file for top in tops for file in [top, *sorted(top.rglob("*.py"))]):
        if path.suffix != ".py" or _SKIPPED & set(path.relative_to(root).parts):
            continue
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(path.read_bytes())
        yield ast.get_docstring(module) or ""
        for top in module.body:
            nodes = [top, *(top.body if isinstance(top, ast.ClassDef) else [])]
            yield "\n\n".join(
                ast.get_docstring(n) or "" for n in nodes if isinstance(n, _DOCUMENTED)
            )


def _prose(text: str) -> str:
    """One paragraph a line, without code, tables or headings."""
    paragraphs = (" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", text))
    return "\n".join(
        paragraph
        for paragraph in paragraphs
        if paragraph.count(" ") >= 3
        and ">>>" not in paragraph
        and len(re.findall(r"[A-Za-z ]", paragraph)) > 0.85 * len(paragraph)
    )
