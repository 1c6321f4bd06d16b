import ast
import re
import sys
import tomllib
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).parents[1]
DISTRIBUTIONS = {"dotenv": "python-dotenv", "google": "google-genai", "markdown_it": "markdown-it-py"}
DISTRIBUTIONS |= {"zoneinfo": "tzdata", "spellchecker": "pyspellchecker", "docx": "python-docx"}
DISTRIBUTIONS |= {"pydantic_ai": "pydantic-ai-slim"}
NOT_OURS = {"llmforecast", "xai_sdk"}  # the user installs a further vendor's SDK


def imported_modules():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_what_is_imported_is_what_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = [*project["dependencies"], *chain(*project["optional-dependencies"].values())]
    modules = {DISTRIBUTIONS.get(name, name) for name in imported_modules()}
    needed = {name.replace("_", "-") for name in modules - sys.stdlib_module_names - NOT_OURS}
    assert needed == {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
