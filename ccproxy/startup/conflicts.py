"""Choose the settings file in which a setting override takes effect, or explain what blocks it."""

from ccproxy.client.overriding_keys import ENV
from ccproxy.client.precedence import Configuration, SettingDefinition, resolve_settings
from ccproxy.errors import CcproxyError
from ccproxy.models import Json
from ccproxy.schemas.startup import SettingsScope


def select_scope(settings: Json, default_scope: SettingsScope, configuration: Configuration) -> SettingsScope:
    """Return `default_scope` if `settings` take effect there, and otherwise "local".

    The local file takes precedence over the other files that ccproxy writes.
    """
    if not resolve_settings(settings, default_scope, configuration).blocker:
        return default_scope
    return "local"


def resolve_or_refuse(
    override_id: str, settings: Json, scope: SettingsScope, configuration: Configuration
) -> Json:
    """Return the settings to write in `scope`. Raise CcproxyError if they would have no effect there."""
    resolution = resolve_settings(settings, scope, configuration)
    if not resolution.blocker:
        return resolution.settings
    if resolve_settings(settings, "local", configuration).blocker:
        remedy = _format_remedy(resolution.blocker)
    else:
        remedy = "Use --scope local."
    cause = _format_definition(resolution.blocker)
    raise CcproxyError(f"{cause} and would override {override_id}. {remedy} Nothing was changed.")


def _format_definition(definition: SettingDefinition) -> str:
    """Describe where `definition` is set. Omit its value, which ccproxy does not change."""
    if definition.layer is None:
        return f"The shell's environment sets {definition.path[-1]}"
    return f"{definition.layer.source} sets {'.'.join(definition.path)}"


def _format_remedy(definition: SettingDefinition) -> str:
    if definition.layer and definition.layer.level == "managed":
        return "Only an administrator can change managed settings."
    if definition.path[0] == ENV:
        return "Unset that variable first."
    return "Change or remove that setting first."
