from types import SimpleNamespace

import pytest

from llmforecast.common.errors import ConfigError
from llmforecast.settings.env import find_key
from llmforecast.settings.plugins import build_plugin


def test_a_key_where_a_plugins_error_is_cut_short_is_hidden(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "acme-secret-" + "0123456789" * 6)

    def broken():
        raise RuntimeError(f"{'x' * 150} {find_key('ACME_API_KEY')}")

    with pytest.raises(ConfigError, match=r"x \[key\]\): repair it"):
        build_plugin(SimpleNamespace(name="acme", value="acme:make", load=lambda: broken), object)
