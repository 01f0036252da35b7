"""Parse a scenario's script into steps, which whitespace separates.

    read+edit      a prompt, in which the model calls these tools one after the other
    read:link      a tool call on a file other than the default, or by a variant of its path
    ?              a prompt that the model just answers
    change         another program changes the file, between prompts
    compact        the user types /compact
    R              the client exits and is resumed
    |              the prompts after this are measured

The tools are read, peek (a one-line Read), edit, write and shell (a command that changes the file).
"""

from msgspec import Struct

RESUME = "R"
CHANGE = "change"
COMPACT = "compact"
NO_TOOLS = "?"
DEFAULT_TARGET = "plain"


class ScriptOperation(Struct, frozen=True):
    verb: str
    target: str


class ScriptStep(Struct, frozen=True):
    operations: tuple[ScriptOperation, ...]
    is_measured: bool

    @property
    def verb(self) -> str:
        return self.operations[0].verb

    @property
    def is_prompt(self) -> bool:
        return self.verb not in (RESUME, CHANGE, COMPACT)


def parse_script(script: str) -> list[ScriptStep]:
    setup, _, measured = script.rpartition("|")
    steps = []
    for section, is_measured in ((setup, False), (measured, True)):
        for step_text in section.split():
            operations = tuple(map(_parse_operation, step_text.split("+")))
            steps.append(ScriptStep(operations, is_measured))
    return steps


def _parse_operation(text: str) -> ScriptOperation:
    verb, _, target = text.partition(":")
    return ScriptOperation(verb, target or DEFAULT_TARGET)
