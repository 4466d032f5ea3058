"""Credentials in the forms that URLs take."""

import pytest

from tonicdp._storage.masking import without_secrets
from tonicdp._storage.remote import Connection
from tonicdp.errors import StoreError
from tonicdp.io import read_events


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://USER:SEKRET/MORE+y@bucket/f", "s3://bucket/f"),
        ("az://box/f?sv=1&sig=SEKRET", "az://box/f"),
        ("s3://bucket/f?X-Amz-Signature=SEKRET", "s3://bucket/f"),
        ("http://127.0.0.1/bob's day.txt?sig=SEKRET", "http://127.0.0.1/bob's day.txt"),
        ("ftp://USER:SEKRET MORE@127.0.0.1/f", "ftp://127.0.0.1/f"),
        ("s3://bucket/why?.dat", "s3://bucket/why?.dat"),
    ],
)
def test_neither_a_name_nor_a_librarys_error_shows_them(url, shown, monkeypatch):
    def request(_):
        raise ValueError(f"Invalid: {url}, that is {url.split('/')[2]}")

    monkeypatch.setattr(Connection, "_file_system", lambda _: None)
    with pytest.raises(StoreError) as caught:
        Connection(url, {}).ask(without_secrets(url), request)
    assert without_secrets(url) == shown and "SEKRET" not in str(caught.value) and "MORE" not in str(caught.value)


def test_credentials_in_the_wrong_place_are_refused_before_any_request():
    with pytest.raises(ValueError, match="goes in storage_options="):
        read_events("memory://bucket/a.dat", key="made up")
