"""Label a shell script by the program that it runs.

Arguments can hold secrets, and labels are printed, cached and exported. So a label is a program's file
name, followed at most by a subcommand from the fixed lists in this module, or by the file name of the
script that an interpreter runs.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ccproxy.client.shell import Dialect, ShellCommand, parse_commands

_PROGRAM_NAME = re.compile(r"\w[\w.+-]{0,63}|\.")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_INTERPRETED_SCRIPT = re.compile(
    r"""(sh|bash|zsh|python3?|node|bun|ruby) (?:\S{0,200}/|")?([\w-]{1,60}\.(?:sh|py|m?js|ts|rb))"?(?: |$)"""
)
# A script is labelled by one of these only if it runs nothing else.
_SETUP_PROGRAMS = re.compile(
    r"cd|pushd|popd|export|declare|local|readonly|unset|set|source|\.|echo|sleep|mkdir|test|true|read|exit|command"
    r"|Set-Location|Push-Location|Write-Host|Write-Output|Start-Sleep"
)


class _Wrapper(NamedTuple):
    """The syntax of a program that runs another. With any other option, the wrapper is the label."""

    flags: str = ""
    options_with_value: str = ""
    operand_count: int = 0


_WRAPPERS = {
    "command": _Wrapper("-p"),
    "env": _Wrapper("-i --ignore-environment", "-u --unset -C --chdir"),
    "exec": _Wrapper("-c -l", "-a"),
    "nice": _Wrapper("", "-n --adjustment"),
    "nohup": _Wrapper(),
    "sudo": _Wrapper("-E -H -S -n --preserve-env", "-u --user -g --group"),
    "time": _Wrapper("-p -v -l"),
    "timeout": _Wrapper("-v --foreground --preserve-status", "-k --kill-after -s --signal", operand_count=1),
}

_TASKS = "all bench build check ci clean deploy dev docs fmt format install lint release start test typecheck"
_PACKAGE_VERBS = (
    "add audit info init install list outdated publish remove search show uninstall update upgrade"
)
_NODE_TOOLS = "biome eslint jest next playwright prettier prisma tsc tsx vite vitest"
_SUBCOMMANDS_BY_PROGRAMS = {
    "git": """add am apply archive bisect blame branch cat-file check-ignore checkout cherry-pick clean clone
        commit config describe diff fetch for-each-ref format-patch gc grep init lfs log ls-files ls-remote
        ls-tree merge merge-base mv pull push rebase reflog remote reset restore rev-list rev-parse revert rm
        shortlog show show-ref stash status submodule switch tag worktree""",
    "gh glab": "api auth browse ci gist issue label mr pr project release repo run search secret workflow",
    "go": "build clean doc env fix fmt generate get install list mod run test tool version vet work",
    "cargo": f"{_TASKS} {_PACKAGE_VERBS} clippy doc fix metadata new nextest run tree",
    "npm pnpm yarn bun deno": f"{_TASKS} {_PACKAGE_VERBS} {_NODE_TOOLS} dlx exec ls pack run task view why",
    "npx bunx": _NODE_TOOLS,
    "uv poetry pip pip3": f"{_PACKAGE_VERBS} build export freeze lock pip python run sync tool tree venv",
    "uvx": "black mypy pre-commit pyright pytest ruff ty",
    "docker podman": """build buildx compose container cp exec image images inspect login logs network ps pull
        push restart rm rmi run start stop system tag volume""",
    "kubectl": "apply config create delete describe diff exec get logs patch port-forward rollout scale top",
    "helm": "dependency get install lint list repo rollback status template uninstall upgrade",
    "make just": f"{_TASKS} run",
    "mise": f"{_TASKS} exec ls run tasks trust use",
    "mvn gradle gradlew": f"{_TASKS} assemble compile dependencies package run tasks verify",
    "dotnet swift": f"{_TASKS} add new package publish restore run",
    "brew apt apt-get": f"{_PACKAGE_VERBS} services tap",
    "terraform": "apply destroy fmt import init output plan show state validate workspace",
    "aws": "cloudformation configure dynamodb ec2 ecr ecs eks iam lambda logs rds s3 s3api ssm sts",
    "gcloud": "auth builds compute config container functions iam logging projects run sql storage",
    "az": "account acr aks deployment functionapp group keyvault login storage vm webapp",
    "bundle composer": f"{_PACKAGE_VERBS} exec require run test",
    "rails": "console db:create db:migrate db:rollback db:seed generate routes runner server test",
}
_SUBCOMMANDS = {
    program: frozenset(subcommands.split())
    for programs, subcommands in _SUBCOMMANDS_BY_PROGRAMS.items()
    for program in programs.split()
}


def get_script_label(
    script: str, dialect: Dialect = "bash", is_relevant: Callable[[str], bool] | None = None
) -> str | None:
    """Return the label of the first command that is not setup, or None if `script` does not parse.

    A command whose source satisfies `is_relevant` takes precedence.
    """
    commands: Iterable[ShellCommand] = parse_commands(script, dialect)
    if is_relevant:
        commands = list(commands)
        commands = [command for command in commands if is_relevant(command.source)] or commands
    setup_label = None
    for command in commands:
        label = _get_command_label(command.words, dialect)
        if label and not _SETUP_PROGRAMS.fullmatch(label):
            return label
        setup_label = setup_label or label
    return setup_label


def add_script_name(label: str, command: str) -> str:
    """Append the script's file name to `label`, if `command` starts with that interpreter and a script."""
    script = _INTERPRETED_SCRIPT.match(command)
    return f"{label} {script[2]}" if script and script[1] == label else label


def _get_command_label(words: list[str], dialect: Dialect) -> str | None:
    label = None
    index = 0
    while index < len(words) and (program := _get_program_name(words[index], dialect)):
        if program not in _WRAPPERS:
            subcommand = _find_subcommand(program, words[index + 1 :])
            return f"{program} {subcommand}" if subcommand else program
        label = program
        index = _skip_wrapper_arguments(_WRAPPERS[program], words, index + 1)
    return label


def _get_program_name(word: str, dialect: Dialect) -> str | None:
    """Return the file name in `word`, if that is a literal."""
    # In a URL or a malformed assignment, the text after the last slash is data.
    if "://" in word or "=" in word:
        return None
    path = word.replace('"', "").replace("'", "")
    is_windows_path = dialect == "powershell" or path[1:3] == ":\\"
    path = path.replace("\\", "/") if is_windows_path else path.removeprefix("\\")
    name = path.rpartition("/")[2]
    return name if _PROGRAM_NAME.fullmatch(name) else None


def _skip_wrapper_arguments(wrapper: _Wrapper, words: list[str], index: int) -> int:
    """Return the index of the wrapped program, or `len(words)` after an unknown option."""
    options_with_value = wrapper.options_with_value.split()
    while index < len(words):
        word = words[index]
        option, separator, _ = word.partition("=")
        if option in options_with_value:
            index += 1 if separator else 2
        elif word == "--" or word in wrapper.flags.split() or _ASSIGNMENT.match(word):
            index += 1
        elif word.startswith("-"):
            return len(words)
        else:
            break
    return index + wrapper.operand_count


def _find_subcommand(program: str, arguments: list[str]) -> str | None:
    subcommands = _SUBCOMMANDS.get(program.removesuffix(".exe"), frozenset())
    follows_option = False
    for argument in arguments:
        if argument in subcommands:
            return argument
        is_option = argument.startswith("-")
        if not (is_option or follows_option):
            return None
        follows_option = is_option
    return None
