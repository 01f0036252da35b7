import pytest

from ccproxy.client import cost_settings
from ccproxy.client.releases import NEWEST_MEASURED, OLDEST_MEASURED, get_release_behaviours
from ccproxy.errors import CcproxyError


@pytest.mark.parametrize(
    "override_id", ["compact-window:150000", "output-limit:8000", "cache:1h", "cache:5m", "subagent-cache:1h"]
)
def test_parsed_override_has_the_requested_id(override_id):
    assert (
        cost_settings.parse_override(override_id, get_release_behaviours(NEWEST_MEASURED)).id == override_id
    )


@pytest.mark.parametrize(
    "override_id",
    ["compact-window:150k", "compact-window:5", "compact-window:", "output-limit:0", "cache:2h"],
)
def test_invalid_value_is_rejected(override_id):
    with pytest.raises(CcproxyError):
        cost_settings.parse_override(override_id, get_release_behaviours(NEWEST_MEASURED))


def test_setting_that_the_release_lacks_is_rejected():
    with pytest.raises(CcproxyError, match="no setting for cache:5m"):
        cost_settings.parse_override("cache:5m", get_release_behaviours(OLDEST_MEASURED))
    assert cost_settings.parse_override("tool:Bash", get_release_behaviours(NEWEST_MEASURED)) is None
