from datetime import datetime

import pytest

from ccproxy.models import Usage
from ccproxy.pricing.prices import Prices


@pytest.mark.parametrize(
    ("model", "timestamp", "expected_usd"),
    [
        ("claude-sonnet-5-5", "2026-10-06T23:59:59Z", 0.20),
        ("claude-sonnet-5-5", "2026-10-07T00:00:00Z", 0.10),
        ("global.anthropic.claude-sonnet-5-5-v1:0", "2026-09-30T12:00:00Z", 0.20),
        ("claude-sonnet-5-6", "2026-10-06T12:00:00Z", 0.10),
    ],
)
def test_cache_reads_have_the_price_of_their_day(model, timestamp, expected_usd):
    time = datetime.fromisoformat(timestamp).timestamp()
    assert Prices().compute_cost(model, time, Usage(cache_read=1_000_000)) == pytest.approx(expected_usd)
