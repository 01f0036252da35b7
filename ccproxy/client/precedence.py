"""Decide whether settings take effect in a layer, given the other layers and the shell's environment."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import get_args

from msgspec import Struct

from ccproxy.client.overriding_keys import (
    ANY_KEY,
    ENV,
    OVERRIDING_KEYS,
    OverridingKey,
    SettingPath,
    find_pattern,
)
from ccproxy.client.setting_overrides import merge_settings
from ccproxy.client.settings import ClientCommand, SettingsLayer, SettingsLevel, read_file_layers, read_layers
from ccproxy.models import Json

_LEVELS: tuple[SettingsLevel, ...] = get_args(SettingsLevel.__value__)


class Configuration(Struct, frozen=True):
    """What a client reads as it starts. The layers are in ascending order of precedence."""

    layers: Sequence[SettingsLayer] = ()
    shell: Mapping[str, str] = {}


class SettingDefinition(Struct, frozen=True):
    """The value of a setting, and the layer that sets it. `layer` is None for a variable of the shell."""

    path: SettingPath
    value: object
    layer: SettingsLayer | None


class SettingResolution(Struct, frozen=True):
    # The requested settings, and each overriding key that the same layer can set to the requested value.
    settings: Json
    # The definition that still overrides them, if any.
    blocker: SettingDefinition | None = None


def read_configuration(
    shell: Mapping[str, str], project: Path, client: ClientCommand | None = None
) -> Configuration:
    return Configuration(read_layers(shell, project, client), shell)


class ProjectConfigurations:
    """Reads the configuration of each project on demand, and the layers that they share only once."""

    def __init__(self, shell: Mapping[str, str]) -> None:
        self._shell = dict(shell)
        self._configurations: dict[str | None, Configuration] = {}

    def get_configuration(self, project: str | None) -> Configuration:
        """Return the configuration of `project`.

        An unknown project, or a path of another operating system, has only the shared layers.
        """
        if project not in self._configurations:
            layers = self._shared_layers
            if project and Path(project).is_absolute():
                file_layers = read_file_layers(self._shell, Path(project))
                layers = layers + [layer for layer in file_layers if layer.level != "user"]
            ordered_layers = sorted(layers, key=lambda layer: _LEVELS.index(layer.level))
            self._configurations[project] = Configuration(ordered_layers, self._shell)
        return self._configurations[project]

    @cached_property
    def _shared_layers(self) -> list[SettingsLayer]:
        layers = read_layers(self._shell, Path())
        return [layer for layer in layers if layer.level not in ("project", "local")]


def resolve_settings(settings: Json, level: SettingsLevel, configuration: Configuration) -> SettingResolution:
    """Return what to write into the first file of `level` so that `settings` take effect."""
    resolved = settings
    for path, value in iterate_values(settings):
        pattern = find_pattern(path)
        overriding_keys = OVERRIDING_KEYS[pattern] if pattern else ()
        # The client concatenates the lists of all layers.
        same_key = () if isinstance(value, list) else (OverridingKey(path, layers="higher"),)
        for overriding_key in (*same_key, *overriding_keys):
            for definition in _find_conflicts(overriding_key, value, level, configuration):
                if not _is_replaceable(definition, overriding_key, value, level, configuration):
                    return SettingResolution(settings, definition)
                resolved = merge_settings(resolved, _build_fragment(definition.path, value))
    return SettingResolution(resolved)


def get_effective_limit(settings: Json, configuration: Configuration, model: str = "") -> int | None:
    """Return `get_effective_value` as an integer, or None for any other value, such as "auto"."""
    text = str(get_effective_value(settings, configuration, model))
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None


def get_effective_value(settings: Json, configuration: Configuration, model: str = "") -> object:
    """Return the effective value of the first key in `settings` for `model`, or None for the default."""
    path, _ = next(iterate_values(settings))
    direct_definition = next(iter(_find_definitions(OverridingKey(path), configuration)), None)
    level = direct_definition.layer.level if direct_definition and direct_definition.layer else "user"
    alternatives = (
        definition
        for overriding_key in OVERRIDING_KEYS[path]
        if not overriding_key.blocks
        for definition in _find_definitions(overriding_key, configuration)
        if definition.path == tuple(model if key == ANY_KEY else key for key in overriding_key.path)
        and _is_in_overriding_layer(definition, overriding_key, level, configuration)
    )
    effective_definition = next(alternatives, direct_definition)
    return effective_definition.value if effective_definition else None


def iterate_values(settings: Json, prefix: SettingPath = ()) -> Iterator[tuple[SettingPath, object]]:
    """Yield the path and value of each setting that is not an object."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from iterate_values(value, (*prefix, key))
        else:
            yield (*prefix, key), value


def _find_conflicts(
    overriding_key: OverridingKey, value: object, level: SettingsLevel, configuration: Configuration
) -> Iterator[SettingDefinition]:
    for definition in _find_definitions(overriding_key, configuration):
        if not _is_in_overriding_layer(definition, overriding_key, level, configuration):
            continue
        if overriding_key.blocks:
            has_conflict = overriding_key.blocks(definition.value, value)
        else:
            has_conflict = definition.value != _convert_value(definition.path, value)
        if has_conflict:
            yield definition


def _find_definitions(overriding_key: OverridingKey, configuration: Configuration) -> list[SettingDefinition]:
    """Return the definition with the highest precedence for each path that matches."""
    sources: list[tuple[SettingsLayer | None, Json]] = [(None, {ENV: configuration.shell})]
    for layer in configuration.layers:
        if overriding_key.path[0] == ENV:
            sources.append((layer, {ENV: layer.env}))
        elif layer.level != "global" or overriding_key.is_in_global_state:
            sources.append((layer, layer.content))
    definitions = {
        path: SettingDefinition(path, value, layer)
        for layer, content in sources
        for path, value in _match_values(content, overriding_key.path)
    }
    # The client treats an empty variable as unset, except where it replaces the value of a lower layer.
    return [
        definition
        for definition in definitions.values()
        if definition.value != "" or overriding_key.layers == "higher"
    ]


def _match_values(
    content: object, pattern: SettingPath, prefix: SettingPath = ()
) -> Iterator[tuple[SettingPath, object]]:
    if not pattern:
        if content is not None:
            yield prefix, content
    elif isinstance(content, Mapping):
        keys = content if pattern[0] == ANY_KEY else pattern[:1]
        for key in keys:
            yield from _match_values(content.get(key), pattern[1:], (*prefix, key))


def _is_in_overriding_layer(
    definition: SettingDefinition,
    overriding_key: OverridingKey,
    level: SettingsLevel,
    configuration: Configuration,
) -> bool:
    layer = definition.layer
    if overriding_key.layers == "all":
        return True
    if layer is None:
        return False
    if overriding_key.layers == "managed":
        return layer.level == "managed"
    if overriding_key.layers == "same_or_higher" and layer.level == level:
        return True
    return _is_higher(layer, level, configuration)


def _is_higher(layer: SettingsLayer, level: SettingsLevel, configuration: Configuration) -> bool:
    """Return whether `layer` takes precedence over the first file of `level`."""
    if layer.level == level:
        return layer is not next(other for other in configuration.layers if other.level == level)
    return _LEVELS.index(layer.level) > _LEVELS.index(level)


def _is_replaceable(
    definition: SettingDefinition,
    overriding_key: OverridingKey,
    value: object,
    level: SettingsLevel,
    configuration: Configuration,
) -> bool:
    """Return whether `definition` can be replaced with `value` in the first file of `level`.

    A blocking switch affects other settings too, and a shell variable may be meant for one terminal only.
    """
    if overriding_key.blocks or definition.layer is None:
        return False
    if overriding_key.value_range and int(str(value)) not in overriding_key.value_range:
        return False
    return not _is_higher(definition.layer, level, configuration)


def _convert_value(path: SettingPath, value: object) -> object:
    """Convert `value` for `path`: a variable holds a number as a string, and other settings as a number."""
    if path[0] == ENV:
        return str(value)
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _build_fragment(path: SettingPath, value: object) -> Json:
    fragment: Json = {path[-1]: _convert_value(path, value)}
    for key in reversed(path[:-1]):
        fragment = {key: fragment}
    return fragment
