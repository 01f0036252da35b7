"""Write setting overrides into the user's settings files."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ccproxy.client import settings
from ccproxy.errors import CcproxyError
from ccproxy.schemas.startup import OverrideReport, SettingsChange, SettingsScope, Startup
from ccproxy.startup import json_edits
from ccproxy.startup.client_config import ClientConfig
from ccproxy.startup.conflicts import resolve_or_refuse
from ccproxy.startup.pending_edits import PendingSettingsEdits
from ccproxy.store.applied_settings import AppliedOverride, get_next_timestamp, read_applied_entries

type ConfirmCallback = Callable[[SettingsChange], bool]


def apply_overrides(
    config: ClientConfig,
    report: Startup,
    scope: SettingsScope | None,
    data_directory: Path,
    confirm: ConfirmCallback,
) -> SettingsChange:
    """Write the overrides of `report.chosen`, or else of `report.recommended`, if `confirm` accepts."""
    combined = report.chosen or report.recommended
    if not combined:
        raise CcproxyError(
            "No lever is recommended here. Run `ccproxy startup`, and name those that you want."
        )
    overrides = [override for override in report.levers if override.id in combined.ids]
    _refuse_contradictory_overrides(overrides)
    saving_tokens = None if all(override.acts_later for override in overrides) else combined.saving_tokens
    configuration = config.read_configuration()
    timestamp = get_next_timestamp(read_applied_entries(data_directory))
    pending = PendingSettingsEdits()
    entries = []
    for override in overrides:
        if override.guards:
            raise CcproxyError(
                f"{override.id} would disable a hook that can block a tool or a prompt, "
                "so ccproxy does not apply it. Nothing was changed."
            )
        target_scope = scope or override.scope
        _refuse_excluded_scope(config, target_scope)
        path = _resolve_settings_file(target_scope, config)
        resolved_settings = resolve_or_refuse(override.id, override.settings, target_scope, configuration)
        edits = [pending.apply_edit(path, edit) for edit in json_edits.generate_edits(resolved_settings)]
        entry = AppliedOverride(
            id=override.id,
            title=override.title,
            time=timestamp,
            file=str(path),
            made_file=not path.exists(),
            blank_text=pending.get_blank_text(path),
            project=None if target_scope == "user" else str(config.project),
            client_version=report.client_version,
            saving_tokens=saving_tokens,
            edits=[edit for edit in edits if edit],
        )
        if entry.edits:
            entries.append(entry)
    ids = [entry.id for entry in entries]
    used_ids = [override.id for override in report.levers if override.id in ids and override.used_in_sessions]
    change = SettingsChange(
        ids=ids, files=pending.list_changes(), saving_tokens=saving_tokens, in_use=used_ids
    )
    change.permission_mode = None if saving_tokens is None else report.permission_mode
    change.losses = {override.id: override.cost_of_losing for override in report.levers if override.id in ids}
    if entries and confirm(change):
        pending.commit(data_directory, lambda existing_entries: existing_entries + entries)
        change.is_written = True
    return change


def _refuse_contradictory_overrides(overrides: Sequence[OverrideReport]) -> None:
    override_id_by_path: dict[tuple[str, ...], str] = {}
    for override in overrides:
        for edit in json_edits.generate_edits(override.settings):
            first_id = override_id_by_path.setdefault(edit.path, override.id)
            if first_id != override.id and not edit.is_item:
                raise CcproxyError(
                    f"{first_id} and {override.id} both set {'.'.join(edit.path)}. Name only one of them."
                )


def _refuse_excluded_scope(config: ClientConfig, scope: SettingsScope) -> None:
    sources = config.client.get_option("--setting-sources")
    if sources is not None and scope not in sources:
        raise CcproxyError(
            f"With this --setting-sources the client ignores {scope} settings. Choose another --scope."
        )


def resolve_unmanaged_path(path: Path, layers: Sequence[settings.SettingsLayer]) -> Path:
    """Return `path` with its symlinks resolved. Raise if it is the source of a managed layer."""
    resolved_path = Path(os.path.realpath(path))
    managed_paths = [Path(layer.source).resolve() for layer in layers if layer.level == "managed"]
    if resolved_path in managed_paths or resolved_path.is_relative_to(settings.MANAGED_DIRECTORY.resolve()):
        raise CcproxyError(f"{path} resolves to managed settings, which ccproxy never changes.")
    return resolved_path


def _resolve_settings_file(scope: SettingsScope, config: ClientConfig) -> Path:
    """Return the settings file to edit for `scope`.

    The path is resolved, so that a symlink, such as one into a dotfiles repository, is preserved.
    """
    files = settings.list_settings_files(config.shell_env, config.project)
    # Every release reads the first file of a scope. In the home directory, the project's file is the user's.
    path = next((path for level, path in files if level == scope), files[0][1])
    resolved_path = resolve_unmanaged_path(path, config.layers)
    if path.is_relative_to(config.project / ".claude") and not (config.is_trusted or resolved_path == path):
        raise CcproxyError(
            f"{path} is a link to {resolved_path}, in a project that is not trusted. Nothing was changed."
        )
    return resolved_path
