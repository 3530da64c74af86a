import pytest
from starlette.requests import Request

from stepscope.catalog.registry.schema import Entry
from stepscope.interface.web import visitor_of
from stepscope.service.privacy import without_paths


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/srv/My Runs/out/ckpt.pt is truncated.", "ckpt.pt is truncated."),
        ("The tokenizer /var/cache/x/tokenizer.json has 5 ids.", "The tokenizer tokenizer.json has 5 ids."),
        ("hf://owner/repo/file is gated: see https://example.org/a/b, or 3/4 of </s>.", None),
    ],
)
def test_a_visitor_sees_names_and_not_paths(text, shown):
    entry = Entry(id="a", label="a", run="r", source="/srv/My Runs/out/ckpt.pt")
    assert without_paths(text, entry) == (shown or text)


def test_a_forwarded_address_counts_only_on_a_space_and_cannot_be_forged(monkeypatch):
    headers = [(b"x-forwarded-for", b"1.1.1.1, 8.8.4.4, 10.0.0.7")]
    request = Request({"type": "http", "headers": headers, "client": ("10.0.0.8", 1)})
    assert visitor_of(request) == "10.0.0.8"
    monkeypatch.setenv("SPACE_ID", "someone/stepscope")
    assert visitor_of(request) == "8.8.4.4"
