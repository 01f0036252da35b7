"""Seeded inputs. Their text is Python's standard library, so it compresses and tokenizes as code does."""

import os
import random
import re
import sysconfig
import uuid
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import orjson

MODEL = "claude-sonnet-4-5-20250929"
_CACHE_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_UUID_MIDDLE_PATTERN = re.compile(rb"-[0-9a-f]{4}-(?=[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12})")
_ID_PREFIX_PATTERN = re.compile(rb'"(?:msg|req)_')


@cache
def _load_corpus():
    stdlib_directory = Path(sysconfig.get_path("stdlib"))
    files = sorted(path for pattern in ("*.py", "[a-r]*/*.py") for path in stdlib_directory.glob(pattern))
    return "".join(path.read_text(errors="ignore") for path in files if path.parent.name != "encodings")


def _number_lines(text):
    return "\n".join(f"{line_number}\t{line}" for line_number, line in enumerate(text.split("\n"), 1))


class InputGenerator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self._position = self.random.randrange(len(_load_corpus()))

    def read_text(self, size):
        """Return the next `size` characters of the corpus. Nothing repeats within several megabytes."""
        start = self._position if self._position + size < len(_load_corpus()) else 0
        self._position = start + size
        return _load_corpus()[start : start + size]

    def generate_id(self, prefix):
        return f"{prefix}_{self.random.getrandbits(96):024x}"

    def generate_uuid(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))


def generate_request_bodies(seed, calls=300, step=6000):
    """Yield request bodies like Claude Code's, which grow from 80 KB by `step` bytes of text per call."""
    generator = InputGenerator(seed)
    tools = [
        {"name": f"Tool{tool_index}", "description": generator.read_text(2700), "input_schema": {}}
        for tool_index in range(20)
    ]
    constant_fields = {
        "tools": tools,
        "metadata": {"user_id": f"user_0_account__session_{generator.generate_uuid()}"},
        "stream": True,
    }
    system = generator.read_text(18_000)
    constant_json = orjson.dumps(constant_fields)
    history = []
    tool_use = None
    for index in range(calls):
        if tool_use:
            blocks = [
                {
                    "type": "tool_result",
                    "tool_use_id": tool_use["id"],
                    "content": generator.read_text(step * 9 // 10),
                }
            ]
        else:
            lines = _number_lines(generator.read_text(step * 8 // 10))
            note = f"Note: /shop/f{index % 7}.py changed on disk:\n{lines}"
            note = f"<system-reminder>\n{note}\n</system-reminder>"
            blocks = [{"type": "text", "text": note}, {"type": "text", "text": f"prompt {index}"}]
        last_turn_json = orjson.dumps(
            {"role": "user", "content": [*blocks[:-1], blocks[-1] | _CACHE_BREAKPOINT]}
        )
        billing = {"type": "text", "text": f"x-anthropic-billing-header: cc_version=2.1.250.{index};"}
        system_json = orjson.dumps([billing, {"type": "text", "text": system} | _CACHE_BREAKPOINT])
        messages = b",".join([*history, last_turn_json])
        yield b'{"model":"%b","messages":[%b],"system":%b,%b' % (
            MODEL.encode(),
            messages,
            system_json,
            constant_json[1:],
        )
        reply = [{"type": "text", "text": generator.read_text(step // 12)}]
        tool_use = None
        if index % 5 < 4:
            tool_use = {
                "type": "tool_use",
                "id": generator.generate_id("toolu"),
                "name": "Read",
                "input": {"file_path": "/shop/a.py"},
            }
            reply.append(tool_use)
        history += map(
            orjson.dumps, ({"role": "user", "content": blocks}, {"role": "assistant", "content": reply})
        )


def write_transcripts(config_directory, seed, total_bytes, files):
    """Write files of uneven sizes. Like the public transcripts, they have 3.5 KB a line, 12 KB a call."""
    generator = InputGenerator(seed)
    weights = [generator.random.lognormvariate(0, 1.2) for _ in range(files)]
    scale = total_bytes / sum(weights)
    paths = []
    for index, weight in enumerate(weights):
        directory = config_directory / "projects" / f"-home-dev-project{index % 12}"
        directory.mkdir(parents=True, exist_ok=True)
        paths.append(directory / f"{generator.generate_uuid()}.jsonl")
        with paths[-1].open("wb") as file:
            for line in _TranscriptGenerator(generator, paths[-1].stem, index).generate_lines():
                file.write(line)
                if file.tell() > weight * scale:
                    break
    return paths


def write_long_session(config_directory, seed, calls, caches):
    """Write a session that is never compacted. `caches=False` simulates a gateway with no cache."""
    generator = InputGenerator(seed)
    path = config_directory / "projects" / "-home-dev-project0" / f"{generator.generate_uuid()}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(_TranscriptGenerator(generator, path.stem, 0).generate_small_calls(calls, caches))
    return path


class _TranscriptGenerator:
    def __init__(self, generator, session_id, index):
        self._generator = generator
        self._parent_uuid = None
        self._context_tokens = 20_000
        self._time = datetime(2026, 11, 1, tzinfo=UTC).timestamp() + generator.random.uniform(0, 30 * 86400)
        self._common_fields = {
            "isSidechain": False,
            "userType": "external",
            "cwd": f"/home/dev/project{index % 12}",
        }
        self._common_fields |= {"sessionId": session_id, "version": "2.1.250", "gitBranch": "main"}

    def generate_lines(self):
        generator = self._generator
        while True:
            self._time += generator.random.expovariate(1 / 120)
            if self._context_tokens > 170_000:
                self._context_tokens = 20_000
                self._parent_uuid = None
                yield self._encode_line("system", subtype="compact_boundary")
            yield self._encode_line("user", message={"role": "user", "content": generator.read_text(200)})
            if generator.random.random() < 0.3:
                snippet = _number_lines(generator.read_text(1500))
                change = {"type": "edited_text_file", "filename": "/shop/a.py", "snippet": snippet}
                yield self._encode_line("attachment", attachment=change)
            for _ in range(int(generator.random.expovariate(1 / 9))):
                tool_use = {
                    "type": "tool_use",
                    "id": generator.generate_id("toolu"),
                    "name": "Read",
                    "input": {"file_path": "/shop/a.py"},
                }
                yield from self._generate_reply_lines(
                    [{"type": "text", "text": generator.read_text(300)}, tool_use]
                )
                text = generator.read_text(int(generator.random.expovariate(1 / 4800)))
                self._context_tokens += len(text) // 3
                result = {"tool_use_id": tool_use["id"], "type": "tool_result", "content": text}
                result_metadata = {"type": "text", "file": {"filePath": "/shop/a.py", "content": text}}
                yield self._encode_line(
                    "user", message={"role": "user", "content": [result]}, toolUseResult=result_metadata
                )
            yield from self._generate_reply_lines([{"type": "text", "text": generator.read_text(900)}])

    def generate_small_calls(self, calls, caches):
        generator = self._generator
        tool_use = None
        for index in range(calls):
            if tool_use:
                content = [
                    {"tool_use_id": tool_use["id"], "type": "tool_result", "content": generator.read_text(60)}
                ]
            else:
                content = generator.read_text(60)
            yield self._encode_line("user", message={"role": "user", "content": content})
            if index % 25 == 5:
                change = {"type": "edited_text_file", "filename": "/shop/f1.py", "snippet": "1\ttotal = 0"}
                yield self._encode_line("attachment", attachment=change)
            tool_use = None
            if index % 5 < 4 and index < calls - 1:
                arguments = {"file_path": f"/shop/f{index % 300}.py"}
                tool_use = {
                    "type": "tool_use",
                    "id": generator.generate_id("toolu"),
                    "name": "Read",
                    "input": arguments,
                }
            usage = {"input_tokens": self._context_tokens + 100, "output_tokens": 55}
            if caches:
                usage |= {"input_tokens": 0, "cache_creation_input_tokens": 100}
                usage |= {"cache_read_input_tokens": self._context_tokens}
            self._context_tokens += 100
            message = {
                "id": generator.generate_id("msg"),
                "role": "assistant",
                "model": MODEL,
                "usage": usage,
            }
            message |= {"content": [tool_use or {"type": "text", "text": generator.read_text(160)}]}
            message |= {"stop_reason": "tool_use" if tool_use else "end_turn"}
            yield self._encode_line("assistant", message=message, requestId=generator.generate_id("req"))

    def _generate_reply_lines(self, blocks):
        message_id = self._generator.generate_id("msg")
        request_id = self._generator.generate_id("req")
        cache_write_tokens = self._generator.random.randrange(200, 3000)
        usage = {"input_tokens": 4, "cache_creation_input_tokens": cache_write_tokens, "output_tokens": 150}
        usage |= {"cache_read_input_tokens": self._context_tokens, "service_tier": "standard"}
        usage["cache_creation"] = {
            "ephemeral_5m_input_tokens": cache_write_tokens,
            "ephemeral_1h_input_tokens": 0,
        }
        self._context_tokens += cache_write_tokens
        for block in blocks:
            message = {
                "id": message_id,
                "type": "message",
                "role": "assistant",
                "model": MODEL,
                "content": [block],
            }
            yield self._encode_line(
                "assistant", message=message | {"stop_reason": None, "usage": usage}, requestId=request_id
            )

    def _encode_line(self, kind, **fields):
        self._time += 3
        timestamp = (
            datetime.fromtimestamp(self._time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        )
        record = {"parentUuid": self._parent_uuid, **self._common_fields, "type": kind, **fields}
        self._parent_uuid = self._generator.generate_uuid()
        return orjson.dumps(record | {"uuid": self._parent_uuid, "timestamp": timestamp}) + b"\n"


def copy_real_sessions(source, config_directory, copies):
    """Copy each transcript `copies` times, with unique ids so that calls are not deduplicated."""
    for path in source.glob("projects/**/*.jsonl"):
        data = path.read_bytes()
        for copy_index in range(copies):
            target = config_directory / os.fsdecode(
                _rewrite_ids(os.fsencode(path.relative_to(source)), copy_index)
            )
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(_rewrite_ids(data, copy_index))


def _rewrite_ids(data, copy_index):
    if not copy_index:
        return data
    id_tag = b"%04x" % copy_index
    data = _UUID_MIDDLE_PATTERN.sub(b"-" + id_tag + b"-", data)
    return _ID_PREFIX_PATTERN.sub(rb"\g<0>" + id_tag, data)
