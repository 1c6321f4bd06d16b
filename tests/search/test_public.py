"""The classifier as a pure function: nothing here opens a connection."""

from ipaddress import ip_address

import pytest

from llmforecast.net.http import is_public, literal_address

NOT_PUBLIC = """
    0.0.0.0 127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.192 168.63.129.16
    198.18.0.1 203.0.113.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fec0::1 fd00::1 ff0e::1 2001:db8::1
    ::ffff:127.0.0.1 ::ffff:100.64.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_addresses_that_are_not_public(address):
    assert not is_public(ip_address(address))


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"])
def test_public_addresses(address):
    assert is_public(ip_address(address))


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "127.1", "2130706433", "0x7f000001", "0177.0.0.1", "127.0.0.1."]
)
def test_numeric_forms(host):
    assert literal_address(host) == ip_address("127.0.0.1")


@pytest.mark.parametrize("host", ["news.example", "127.0.0.1.example", "cafe", ""])
def test_names_are_not_literal(host):
    assert literal_address(host) is None
