"""Detect what hooks and plugins do besides adding to the prompt."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ccproxy.client import isolation, setting_overrides
from ccproxy.formats.json_utils import as_object, as_objects, as_text
from ccproxy.models import Json
from ccproxy.startup.client_config import ClientConfig, read_json_object


class PluginTraits(Struct, frozen=True):
    has_blocking_hook: bool
    # True if the plugin has only skills, agents and servers, so that the history shows every use.
    is_usage_visible: bool


def can_block(hooks: object) -> bool:
    """Return whether `hooks` has a hook that can block a tool call or a prompt."""
    return any(
        hook_groups and event not in setting_overrides.PASSIVE_HOOK_EVENTS
        for event, hook_groups in as_object(hooks).items()
    )


def find_hook_servers(hooks: object) -> set[str]:
    groups = (group for hook_groups in as_object(hooks).values() for group in as_objects(hook_groups))
    return {as_text(hook.get("server")) for group in groups for hook in as_objects(group.get("hooks"))}


def get_plugins_directory(config: ClientConfig) -> Path:
    return Path(config.env.get(isolation.PLUGINS_DIR_VARIABLE) or config.config_dir / "plugins").expanduser()


def read_plugin(config: ClientConfig, name: str) -> PluginTraits:
    plugins_directory = get_plugins_directory(config)
    installs = as_object(read_json_object(plugins_directory / "installed_plugins.json").get("plugins")).get(
        name
    )
    roots = [Path(as_text(install.get("installPath"))) for install in as_objects(installs)]
    roots = [root for root in roots if root.is_absolute() and root.is_dir()]
    manifests = [(root, read_json_object(root / ".claude-plugin" / "plugin.json")) for root in roots]
    manifests += [
        (root, entry) for entry in _read_marketplace_entries(plugins_directory, name) for root in roots
    ]
    has_implicit_use = any(
        manifest.keys() & setting_overrides.IMPLICIT_USE_PLUGIN_KEYS
        or any((root / file_name).exists() for file_name in setting_overrides.IMPLICIT_USE_PLUGIN_FILES)
        for root, manifest in manifests
    )
    has_blocking_hook = any(
        can_block(hooks) for root, manifest in manifests for hooks in _read_hooks(root, manifest)
    )
    return PluginTraits(has_blocking_hook, is_usage_visible=bool(roots) and not has_implicit_use)


def _read_marketplace_entries(plugins_directory: Path, name: str) -> list[Json]:
    """Return the marketplace entries of plugin `name`, which can declare more than its manifest."""
    plugin, _, marketplace = name.partition("@")
    install_location = as_object(
        read_json_object(plugins_directory / "known_marketplaces.json").get(marketplace)
    ).get("installLocation")
    marketplace_manifest = (
        read_json_object(Path(as_text(install_location), ".claude-plugin", "marketplace.json"))
        if install_location
        else {}
    )
    return [entry for entry in as_objects(marketplace_manifest.get("plugins")) if entry.get("name") == plugin]


def _read_hooks(root: Path, manifest: Json) -> Iterator[object]:
    declared_hooks = manifest.get("hooks")
    for source in (
        "hooks/hooks.json",
        *(declared_hooks if isinstance(declared_hooks, list) else [declared_hooks]),
    ):
        content = read_json_object(root / source) if isinstance(source, str) else as_object(source)
        yield content.get("hooks", content)
