"""Writing the user's file of settings. What else it holds is kept, comments included."""

from collections.abc import Mapping
from typing import Any

import tomlkit

from llmforecast.settings.defaults import displaced
from llmforecast.settings.env import user_file, user_settings
from llmforecast.store.files import read_text, write_atomically

_NEW = """# Any forecasting flag can have a default here, as in: max_cost = 5
# A profile is a section such as [profiles.cheap].
"""


def save_user_config(settings: Mapping[str, Any], keys: Mapping[str, str]) -> list[str]:
    """Set these, and remove and return those that are None or for another provider. Only the user can read the file."""
    path, earlier = user_file().resolve(), user_settings().values
    document = tomlkit.parse(read_text(path) if path.exists() else _NEW)
    given = {name: value for name, value in settings.items() if value is not None}
    gone = (displaced(given, earlier) | settings.keys()) - given.keys()
    removed = [name for name in earlier if name.replace("-", "_") in gone]
    for name in removed:
        del document[name]
    document.update(given)
    if keys:
        document.setdefault("env", tomlkit.table()).update(keys)
    write_atomically(path, tomlkit.dumps(document), mode=0o600)
    return removed
