"""Fuzz one parser: uv run --with atheris python -m tests.fuzz TARGET -max_total_time=60

The targets are the fuzz_* functions in targets.py. The other arguments go to libFuzzer.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ccproxy"]):
    from tests.fuzz import targets

_EDGE_CASE_SCALARS = (None, True, 0, -1, 1.5, 1e308, 2**63, 10**30, 10**400)
_EDGE_CASE_CONTAINERS = ([], {}, [None], [[]], [{}], {"type": []})
_EDGE_CASE_STRINGS = ("", " ", "\0", "\x1b[2J", "\ud800", "/", "..", "9" * 5000)
_EDGE_CASE_DATES = ("0001-01-01T00:00:00+23:00", "9999-12-31")
_EDGE_CASE_VALUES = _EDGE_CASE_SCALARS + _EDGE_CASE_CONTAINERS + _EDGE_CASE_STRINGS + _EDGE_CASE_DATES


def _iterate_json_slots(value):
    """Yield the container and the key or index of every value nested in `value`."""
    if isinstance(value, dict):
        keys = value.keys()
    elif isinstance(value, list):
        keys = range(len(value))
    else:
        return
    for key in keys:
        yield value, key
        yield from _iterate_json_slots(value[key])


def mutate_input(data, max_size, seed):
    """Return a mutation of `data`, usually of one JSON value, since byte mutations rarely stay valid."""
    rng = random.Random(seed)
    try:
        lines = [json.loads(line) for line in data.splitlines()]
        slots = list(_iterate_json_slots(lines))
    except (ValueError, RecursionError):
        slots = []
    if not slots or rng.random() < 0.2:
        return atheris.Mutate(data, max_size)
    container, key = rng.choice(slots)
    other_container, other_key = rng.choice(slots)
    match rng.randrange(5):
        case 0:
            del container[key]
        case 1:
            container[key] = json.loads(json.dumps(other_container[other_key]))
        case 2 if isinstance(container[key], str):
            text = container[key].encode(errors="replace")
            container[key] = atheris.Mutate(text, len(text) + 50).decode(errors="replace")
        case _:
            container[key] = rng.choice(_EDGE_CASE_VALUES)
    return "".join(json.dumps(line) + "\n" for line in lines).encode()[:max_size]


target = getattr(targets, sys.argv[1])
with tempfile.TemporaryDirectory() as corpus_directory:
    for index, seed in enumerate(targets.build_seeds()[target]):
        Path(corpus_directory, f"seed-{index}").write_bytes(seed)
    atheris.Setup(
        [sys.argv[0], corpus_directory, "-max_len=32768", *sys.argv[2:]], target, custom_mutator=mutate_input
    )
    atheris.Fuzz()
