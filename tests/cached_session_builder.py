"""Build sessions whose usage comes from `PromptCache`, which shares no logic with the simulator."""

import itertools
from functools import cache

from ccproxy.harness.prompt_cache import PromptCache
from ccproxy.harness.token_estimates import create_token_counter
from tests.builders import (
    MODEL,
    START_TIME,
    TOOLS,
    SessionBuilder,
    make_assistant_turn,
    make_reply,
    make_text_block,
    make_tool_result,
    make_tool_use,
    make_user_turn,
    wrap_in_reminder,
)

SECONDS_PER_DAY = 86400
FILLER_TEXT = "Always round the totals before you add the tax. "
_session_numbers = itertools.count(1)
_get_token_counter = cache(create_token_counter)


def make_numbered_lines(count, name="item"):
    return "\n".join(f"{number}\t{name}_{number} = {7 * number}" for number in range(1, count + 1))


def make_read_step(path="/shop/cart.py", count=400, name="item"):
    return make_tool_use("Read", file_path=path), make_numbered_lines(count, name)


def make_shell_step(command="true", output="ok"):
    return make_tool_use("Bash", command=command), output


def make_hook_output(output=FILLER_TEXT * 100, event="UserPromptSubmit"):
    return wrap_in_reminder(f"{event} hook success: {output}")


def make_skill_listing(*names, size=20):
    """Return a skill listing. A name that ends with `!` is listed without a description."""
    listing = "\n".join(
        f"- {name[:-1]}" if name[-1] == "!" else f"- {name}: {FILLER_TEXT * size}" for name in names
    )
    return wrap_in_reminder(f"The following skills are available:\n\n{listing}")


def make_mcp_tool(name, size=150):
    return {"name": f"mcp__{name}__ask", "description": FILLER_TEXT * size, "input_schema": {}}


class CachedSessionBuilder:
    """Builds a captured session, with the client's cache breakpoints: system prompt and last block."""

    def __init__(self, version="2.1.358", ttl="5m", model=MODEL, tools=(), day=0, project="/shop"):
        self.session = SessionBuilder(
            f"{next(_session_numbers):08x}-0000-4000-8000-000000000001", version, project
        )
        self.session.time = START_TIME + day * SECONDS_PER_DAY
        self.ttl = ttl
        self.model = model
        self.tools = [*TOOLS, *tools]
        self.history = []
        self._cache = PromptCache(_get_token_counter())

    def send_prompt(self, *steps, injected=()):
        """Capture the calls of one prompt. Each step is (tool use, output[, duration in seconds])."""
        blocks = [*injected, f"prompt {len(self.history)}"]
        for tool_use, output, *seconds in steps:
            self._capture_call(blocks, [tool_use])
            self.session.time += sum(seconds)
            blocks = [make_tool_result(tool_use, output)]
        return self._capture_call(blocks, [make_text_block("Done.")])

    def pause(self, minutes):
        self.session.time += 60 * minutes
        return self

    def report(self):
        return self.session.report()

    @property
    def total_cost_usd(self):
        return self.report().totals.cost_usd

    def get_finding(self, kind):
        return next((finding for finding in self.report().findings if finding.kind == kind), None)

    def _capture_call(self, blocks, reply):
        last_turn = make_user_turn(*blocks)
        self.history.append(last_turn)
        cache_breakpoint = {"cache_control": {"type": "ephemeral", "ttl": self.ttl}}
        messages = [
            *self.history[:-1],
            make_user_turn(*last_turn["content"][:-1], last_turn["content"][-1] | cache_breakpoint),
        ]
        request = {"system": [make_text_block("Be useful. " * 500) | cache_breakpoint], "tools": self.tools}
        tokens = self._cache.compute_usage(
            request | {"model": self.model, "messages": messages}, self.session.time
        )
        tokens["output_tokens"] = sum(_get_token_counter()(self.model, block) for block in reply)
        self.session.call(messages, make_reply(reply, tokens, self.model), **request)
        self.history.append(make_assistant_turn(*reply))
        return self


def find_action(finding, code):
    return next((candidate for candidate in finding.actions if candidate.code == code), None)
