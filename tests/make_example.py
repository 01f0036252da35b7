"""Record the example again: uv run python -m tests.make_example [diff] [quota]

A real Claude Code runs through the real proxy against the scripted API. Its prose cannot be published, so it
is removed from the conversation, and replaced in the baseline by placeholders of the same token count.
"""

import json
import re
import shutil
import sys
import tempfile
import time
from contextlib import closing
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from ccproxy.formats.request_splitter import RequestSplitter
from ccproxy.harness.harness import open_harness
from ccproxy.harness.messages import build_tool_call
from ccproxy.harness.mock_api import MockApi
from ccproxy.harness.sandbox import Sandbox
from ccproxy.harness.sdk_driver import SdkDriver
from ccproxy.sessions.catalog import SessionCatalog
from ccproxy.store.capture_reader import CaptureReader
from ccproxy.store.full_export import write_full_export
from ccproxy.tokens.counting import Tokenizer
from tests.builders import make_text_block
from tests.clients import ROOT, get_client_command
from tests.quota.evidence import make_quota_headers

EXAMPLE_PATH = ROOT / "captures" / "example.ccproxy"
EXAMPLE_SESSION_ID = "5ca1ab1e-0000-4000-8000-000000000001"
# The same conversation, with the Read that ccproxy advises.
ADVISED_EXAMPLE_PATH = ROOT / "captures" / "example-advised.ccproxy"
ADVISED_SESSION_ID = "ad715ed0-0000-4000-8000-000000000002"
# Two sessions of one subscription. A subagent of the second repeats a failing command.
REVIEW_SESSION_ID = "c0ffee00-0000-4000-8000-000000000003"
LOOP_SESSION_ID = "badc0de0-0000-4000-8000-000000000004"
PACKAGED_DIRECTORY = ROOT / "ccproxy" / "example"
CLIENT_VERSION = "2.1.71"
PLACEHOLDER_PREFIX = "[placeholder for Claude Code's own text:"
ELLIPSIS = "[…]"

DEPARTMENTS = re.findall(
    r"\w+",
    "books coffee tea bread cheese fruit flowers candles soap towels paper pencils paint seeds tools lamps "
    "rugs cups plates socks hats gloves toys games cards stamps maps clocks bags boxes honey spices rice "
    "pasta juice knives pans mirrors pillows blankets shoes belts scarves puzzles",
)
CART_SOURCE = (
    '"""The totals of a shopping cart, by department."""\n\nfrom shop.money import to_cents\n'
    + "".join(
        f"\n\ndef {department}_total(cart, discount=0):\n"
        f'    """What the {department} in a cart cost, with tax."""\n'
        f'    items = [item for item in cart if item.department == "{department}"]\n'
        f"    net = sum(item.price * item.quantity for item in items)\n"
        f"    return round(net * (1 - discount) * 1.{7 + number % 3 * 6:02})\n"
        for number, department in enumerate(DEPARTMENTS)
    )
)
SKILLS = {
    "release": "Tag a version of the shop, write its changelog and publish it.",
    "price-check": "Compare the prices in the catalogue with the supplier's latest list.",
}
PROJECT_FILES = {
    "cart.py": CART_SOURCE,
    "checkout.py": "import cart\n\n\ndef due(items):\n    return cart.books_total(items)\n",
    "CLAUDE.md": "# Shop\n\n- Money is rounded to cents, once, at the end.\n- Run pytest before a commit.\n"
    "- Keep each department's tax rate beside its total.\n",
    **{
        f".claude/skills/{name}/SKILL.md": (
            f"---\nname: {name}\ndescription: {description}\n---\n{description}\n"
        )
        for name, description in SKILLS.items()
    },
}
FAILING_TEST_SCRIPT = (
    f"for name in {' '.join(DEPARTMENTS)}; do\n"
    '  echo "ERROR test_${name}_total: connection to the price database refused"\n'
    "done\nexit 1\n"
)
RETRY_COUNT = 20

_PUBLISHABLE_LINES = {line for text in PROJECT_FILES.values() for line in text.splitlines()}
_PUBLISHABLE_LINES |= {f"- {name}: {description}" for name, description in SKILLS.items()}
_REMINDER_PATTERN = re.compile(r"(?<=<system-reminder>).*?(?=</system-reminder>)", re.DOTALL)
_STRUCTURE_PATTERN = re.compile(r" *\d+→.*|\s*|\.\.\.|# \w+|Today's date is [\d-]+\.")
# The prefixes that identify an injection, and a skill's name.
_PREFIX_PATTERN = re.compile(
    r"Note: \S+ was modified,|The following skills are available|As you answer the user's questions"
    r"|Whenever you read a file|The TodoWrite tool hasn't been used|- [\w-]+:"
)
_FILE_HEADING_PATTERN = re.compile(r"(Contents of \S+) \(.*\):")
_EDIT_RESULT_PATTERN = re.compile(r"(?<=^The file )(\S+) has been updated.*", re.DOTALL)
count_tokens = Tokenizer().get_count_function("claude-sonnet-4-6")


@cache
def make_placeholder(text):
    """Return a placeholder with the token count of `text`, or the shortest one if `text` is shorter."""
    padding_tokens = count_tokens(text) - count_tokens(f"{PLACEHOLDER_PREFIX} text]")
    return f"{PLACEHOLDER_PREFIX} text{' text' * padding_tokens}]"


def _redact_line(line):
    if line in _PUBLISHABLE_LINES or _STRUCTURE_PATTERN.fullmatch(line):
        return line
    if heading := _FILE_HEADING_PATTERN.fullmatch(line):
        return f"{heading[1]} (project instructions, {ELLIPSIS}):"
    prefix = _PREFIX_PATTERN.match(line)
    return f"{prefix[0]} {ELLIPSIS}" if prefix else ELLIPSIS


def _redact_reminder(match):
    text = "\n".join(map(_redact_line, match[0].split("\n")))
    return re.sub(rf"({re.escape(ELLIPSIS)})(\n\1)+", r"\1", text)


def remove_client_prose(value, field="", in_baseline=False):
    if isinstance(value, list):
        return [remove_client_prose(item, field, in_baseline) for item in value]
    if isinstance(value, dict):
        return {
            key: remove_client_prose(item, key, in_baseline or key in ("system", "tools"))
            for key, item in value.items()
        }
    if not isinstance(value, str) or value.startswith("x-anthropic-billing-header"):
        return value
    if in_baseline and field in ("text", "description"):
        return make_placeholder(value)
    value = re.sub(r"(?<=^agentId: \w{17}) \(.*\)", "", value)
    return _REMINDER_PATTERN.sub(_redact_reminder, _EDIT_RESULT_PATTERN.sub(rf"\1 {ELLIPSIS}", value))


def anonymize_bytes(data, root):
    """Replace the scratch directory `root` and this installation's user id in `data`."""
    data = data.replace(bytes(root / "home"), b"/home/dev").replace(bytes(root), b"/home/dev")
    return re.sub(rb"user_[0-9a-f]{64}", b"user_" + b"0" * 64, data)


def redact_json(data, root):
    value = remove_client_prose(json.loads(anonymize_bytes(data, root)))
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


class PublishingApi(MockApi):
    """Computes usage from the redacted request, so that it matches the published text."""

    def __init__(self, root):
        super().__init__()
        self.root = root

    def answer_call(self, headers, body):
        return super().answer_call(headers, redact_json(body, self.root))


class SubscriptionApi(PublishingApi):
    """Reports a subscription's usage in its headers, and refuses calls once the 5-hour limit is reached."""

    # The limit is tiny, and is reached just before the last prompt.
    _TOKENS_PER_PERCENT = 485
    _WEIGHTS = (
        ("input_tokens", 1),
        ("cache_creation_input_tokens", 1.25),
        ("cache_read_input_tokens", 0.025),
        ("output_tokens", 5),
    )

    def __init__(self, root):
        super().__init__(root)
        # Usage from another device.
        self.used_percent = 9.0
        self.reported_percent = 0
        # Both windows end soon after the recording, so the output is the same on every later date.
        self.resets_at = (int(time.time()) // 300 + 2) * 300

    def answer_call(self, headers, body):
        # As in the real API, a reading excludes its own call.
        self.reported_percent = min(int(self.used_percent), 100)
        if self.reported_percent == 100:
            self.failures.append(429)
        status, request_id, reply = super().answer_call(headers, body)
        if status == 200:
            weighted_tokens = sum(reply["usage"][name] * weight for name, weight in self._WEIGHTS)
            self.used_percent += weighted_tokens / self._TOKENS_PER_PERCENT
        return status, request_id, reply

    def get_response_headers(self):
        status = "allowed" if self.reported_percent < 100 else "rejected"
        values = {
            "status": status,
            "representative-claim": "five_hour",
            "reset": self.resets_at,
            "overage-status": "rejected",
            "5h-status": status,
            "5h-utilization": self.reported_percent / 100,
            "5h-reset": self.resets_at,
            "7d-status": "allowed",
            "7d-utilization": (30 + self.reported_percent // 8) / 100,
            "7d-reset": self.resets_at,
        }
        return make_quota_headers(values) | {"x-should-retry": "false"}


def write_project(sandbox):
    for name, text in PROJECT_FILES.items():
        sandbox.write(name, text)


def send_prompts(sandbox, prompts):
    with SdkDriver(sandbox) as driver:
        for prompt in prompts:
            driver.send(prompt)
            # The client writes its transcript a moment after a turn, and compares times with it.
            time.sleep(1)


def build_agent_call(description, prompt):
    return build_tool_call("Agent", description=description, subagent_type="general-purpose", prompt=prompt)


def run_diff_conversation(api, sandbox, is_advised):
    cart_path, checkout_path = (str(sandbox.project / name) for name in ("cart.py", "checkout.py"))
    read_call = build_tool_call("Read", file_path=cart_path)
    edit_call = build_tool_call(
        "Edit", file_path=cart_path, old_string="round(", new_string="to_cents(", replace_all=True
    )
    subagent_prompt = api.script_prompt(
        "Find the callers of the totals in cart.py.",
        build_tool_call("Read", file_path=checkout_path),
        make_text_block("Only checkout.due calls one of them."),
    )
    agent_call = build_agent_call("find the callers", subagent_prompt)
    advised_calls = [read_call] if is_advised else []
    prompts_before_resume = (
        api.script_prompt(
            "fix the totals",
            read_call,
            edit_call,
            make_text_block("The totals now round to cents, not whole dollars."),
        ),
        api.script_prompt("thanks", *advised_calls, make_text_block("You're welcome.")),
        api.script_prompt("谁调用这些函数？", agent_call, make_text_block("只有 checkout.py 里的 due。")),
    )
    prompts_after_resume = (
        api.script_prompt("anything left?", make_text_block("No, every department is done.")),
        api.script_prompt("read it again", read_call, make_text_block("All the totals use to_cents.")),
        api.script_prompt("good, bye", make_text_block("Bye.")),
    )
    send_prompts(sandbox, prompts_before_resume)
    send_prompts(sandbox, prompts_after_resume)


def run_review_conversation(api, sandbox):
    read_call = build_tool_call("Read", file_path=str(sandbox.project / "cart.py"))
    prompts = (
        api.script_prompt("review the tax rates", read_call, make_text_block("They are 7%, 13% and 19%.")),
        api.script_prompt("which one applies to tea?", make_text_block("Tea is taxed at 19%.")),
    )
    send_prompts(sandbox, prompts)


def run_loop_conversation(api, sandbox):
    sandbox.write("test.sh", FAILING_TEST_SCRIPT)
    review_prompt = api.script_prompt(
        "Check how checkout.py uses the totals.",
        build_tool_call("Read", file_path=str(sandbox.project / "checkout.py")),
        make_text_block("It only adds up the books."),
    )
    test_prompt = api.script_prompt(
        "Run the tests until they pass.",
        *[build_tool_call("Bash", command="sh test.sh")] * RETRY_COUNT,
        make_text_block("The tests still fail."),
    )
    prompts = (
        api.script_prompt(
            "prepare the release",
            build_agent_call("review the checkout", review_prompt),
            build_agent_call("run the tests", test_prompt),
            make_text_block("The tests fail, because the price database is down."),
        ),
        api.script_prompt("start the database", make_text_block("Starting it.")),
    )
    send_prompts(sandbox, prompts)


def create_sandbox(harness, session_id, variables=None):
    command = get_client_command(CLIENT_VERSION)
    sandbox = Sandbox(harness.directory, command, harness.variables | (variables or {}), session_id)
    write_project(sandbox)
    return sandbox


def export_session(harness, sandbox, path):
    root = harness.directory
    data_directory = harness.data_directory
    session_id = sandbox.session_id
    transcripts = (
        SessionCatalog(data_directory, [sandbox.config_dir / "projects"]).find(session_id).transcripts
    )
    for file in (Path(transcript.path) for transcript in transcripts):
        file.write_bytes(b"".join(redact_json(line, root) + b"\n" for line in file.read_bytes().splitlines()))
    splitter = RequestSplitter()
    with closing(CaptureReader(data_directory)) as reader:
        exchanges = [
            replace(
                exchange,
                request=splitter.split_body(redact_json(bytes(exchange.request), root)),
                response=anonymize_bytes(exchange.response, root),
            )
            for _, exchange in reader.read_exchanges(session_id)
        ]
    write_full_export(path, session_id, exchanges, transcripts)


def record_diff_session(root, path, session_id):
    with PublishingApi(root) as api, open_harness(root, api) as harness:
        sandbox = create_sandbox(harness, session_id)
        run_diff_conversation(api, sandbox, is_advised=session_id == ADVISED_SESSION_ID)
    export_session(harness, sandbox, path)


def record_diff_sessions(scratch):
    for path, session_id in ((EXAMPLE_PATH, EXAMPLE_SESSION_ID), (ADVISED_EXAMPLE_PATH, ADVISED_SESSION_ID)):
        record_diff_session(scratch / path.stem, path, session_id)
        shutil.copyfile(path, PACKAGED_DIRECTORY / path.name)


def record_quota_sessions(scratch):
    variables = {
        "ANTHROPIC_API_KEY": "",
        "CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-dummy",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }
    with SubscriptionApi(scratch) as api, open_harness(scratch, api) as harness:
        review_sandbox = create_sandbox(harness, REVIEW_SESSION_ID, variables)
        run_review_conversation(api, review_sandbox)
        loop_sandbox = create_sandbox(harness, LOOP_SESSION_ID, variables)
        run_loop_conversation(api, loop_sandbox)
    export_session(harness, review_sandbox, PACKAGED_DIRECTORY / "example-review.ccproxy")
    export_session(harness, loop_sandbox, PACKAGED_DIRECTORY / "example-loop.ccproxy")


if __name__ == "__main__":
    recorders = {"diff": record_diff_sessions, "quota": record_quota_sessions}
    for name in sys.argv[1:] or recorders:
        with tempfile.TemporaryDirectory() as scratch_path:
            recorders[name](Path(scratch_path).resolve())
