import msgspec
import pytest

from ccproxy.client.attachments import ATTACHMENT_RULES
from ccproxy.client.injection_prefixes import OTHER, PREFIX_RULES, UNLOGGED
from ccproxy.schemas.advice import Finding
from ccproxy.schemas.finding_kinds import FINDING_KINDS


def test_every_kind_of_injection_has_its_two_kinds_of_finding():
    injection_kinds = {OTHER, UNLOGGED, *(row.kind for row in (*PREFIX_RULES, *ATTACHMENT_RULES) if row.kind)}
    expected = {f"{kind}_{suffix}" for kind in injection_kinds for suffix in ("large", "repeat")}
    registered = {kind for kind in FINDING_KINDS if kind.endswith(("_large", "_repeat"))}
    assert registered - {"file_repeat"} == expected


def test_an_unregistered_kind_is_an_error():
    with pytest.raises(ValueError, match="'polling_large' is not registered"):
        Finding(kind="polling_large", tokens=1, cost_usd=None)


def test_a_stored_finding_without_a_kind_is_decoded():
    assert msgspec.json.decode(b'{"tokens": 1, "cost_usd": null}', type=Finding).kind == ""
