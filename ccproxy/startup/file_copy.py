"""Copy the files that a client reads into a scratch directory, which the client may modify."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ccproxy.client import isolation
from ccproxy.errors import CcproxyError

# A larger file is linked: it is not an instruction file, and the client does not write to it.
_MAX_COPY_BYTES = 4_000_000
_MAX_DIRECTORIES = 20_000
_DEPENDENCY_DIRECTORIES = ("node_modules", ".venv", ".git")


def copy_file(source: Path, target: Path) -> None:
    """Copy `source` to `target`. Skip an unreadable or non-regular file, as the client would."""
    if os.path.isfile(source) and os.access(source, os.R_OK):  # noqa: PTH113
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.stat().st_size > _MAX_COPY_BYTES:
            create_link(source, target)
        else:
            shutil.copy(source, target)


def create_link(source: Path, target: Path) -> None:
    if sys.platform != "win32":
        target.symlink_to(source)
    elif source.is_dir():
        import _winapi

        # Unlike a symlink, a junction requires no privilege.
        _winapi.CreateJunction(str(source), str(target))
    else:
        shutil.copy(source, target)


def _is_markdown(name: str) -> bool:
    return name.lower().endswith(".md")


def find_markdown_files(directory: Path) -> Iterator[Path]:
    """Yield the Markdown files under `directory`, following each symlink once."""
    visited_paths = set()
    for parent, subdirectories, file_names in os.walk(directory, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited_paths:
            subdirectories.clear()
            continue
        visited_paths.add(real_path)
        if len(visited_paths) > _MAX_DIRECTORIES:
            raise CcproxyError(
                f"{directory} has more than {_MAX_DIRECTORIES:,} subdirectories. Remove the link to them."
            )
        subdirectories[:] = sorted(name for name in subdirectories if name not in _DEPENDENCY_DIRECTORIES)
        yield from (Path(parent, name) for name in sorted(file_names) if _is_markdown(name))


def expand_imports(files: Iterable[Path]) -> list[Path]:
    """Return the instruction `files` that exist, and the Markdown files that they import by relative path.

    Other imports are skipped: they could be settings, or modules that a user's program would load.
    """
    new_files = [file for file in files if os.path.isfile(file)]  # noqa: PTH113
    all_files = dict.fromkeys(new_files)
    for _ in range(isolation.MAX_IMPORT_DEPTH):
        new_files = [path for file in new_files for path in _read_imports(file) if path not in all_files]
        all_files |= dict.fromkeys(new_files)
    return list(all_files)


def _read_imports(file: Path) -> set[Path]:
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            names = isolation.IMPORT_PATTERN.findall(stream.read(_MAX_COPY_BYTES))
    except OSError:
        return set()
    paths = (os.path.normpath(file.parent / name.replace("\\ ", " ")) for name in names if name[0] != "/")
    return {Path(path) for path in paths if _is_markdown(path) and os.path.isfile(path)}  # noqa: PTH113


def copy_plugins(source: Path, target: Path) -> None:
    """Copy the plugins directory, and rewrite the absolute paths in its index files to point to the copy."""
    target.mkdir(parents=True)
    for parent, subdirectories, file_names in source.walk():
        target_parent = target / parent.relative_to(source)
        target_parent.mkdir(exist_ok=True)
        for name in list(subdirectories):
            is_ignored = name in isolation.PLUGIN_MARKERS or os.path.lexists(
                parent / name / isolation.ORPHAN_MARKER
            )
            # Only a plugin's own hooks and servers use the `data` directory.
            if is_ignored or name in _DEPENDENCY_DIRECTORIES or parent / name == source / "data":
                subdirectories.remove(name)
                if not is_ignored and name != ".git":
                    create_link(parent / name, target_parent / name)
        for name in file_names:
            if (parent / name).is_symlink() and parent != source:
                create_link(Path(os.readlink(parent / name)), target_parent / name)  # noqa: PTH115
            else:
                copy_file(parent / name, target_parent / name)
    for index_file in target.glob("*.json"):
        content = index_file.read_bytes().replace(encode_json_path(source), encode_json_path(target))
        index_file.unlink()
        index_file.write_bytes(content)


def create_overlay(source: Path, target: Path) -> None:
    """Create `target` with a link to each entry of `source`, except the client's entries."""
    target.mkdir(parents=True)
    for entry in source.glob("*"):
        if not entry.name.startswith(isolation.CLIENT_ENTRY_PREFIXES):
            create_link(entry, target / entry.name)


def encode_json_path(path: Path | str) -> bytes:
    """Return the bytes of `path` as they appear inside a JSON string."""
    return os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
