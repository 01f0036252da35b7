"""The checks of `ccproxy doctor`, except the stores'. They use only loopback and never start the client."""

import http.client
import shutil
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.errors import CcproxyError
from ccproxy.proxy import diagnostic_messages, registry
from ccproxy.proxy.config import EXTRA_CA_VARIABLE, ProxyConfig
from ccproxy.proxy.launch import CommandLaunch
from ccproxy.proxy.origins import ServerOrigin, is_loopback, parse_origin
from ccproxy.proxy.process import ProxyProcess
from ccproxy.proxy.serve_address import is_listening, read_saved_port
from ccproxy.proxy.user_certificates import read_certificates


class DoctorCheck(Struct, frozen=True):
    name: str
    status: Literal["ok", "warning", "problem"]
    # Unless the status is "ok", the message ends with the fix.
    message: str


def run_proxy_checks(data_directory: Path, env: Mapping[str, str], project: Path) -> list[DoctorCheck]:
    checks = [
        _check_client(env),
        *map(_describe_running_proxy, registry.list_running_proxies(data_directory)),
    ]
    port = read_saved_port(data_directory)
    try:
        launch = CommandLaunch(["claude"], env, project, serve_port=port)
    except CcproxyError as error:
        return [*checks, DoctorCheck("set-up", "problem", str(error))]
    checks += [*_check_routes(launch), *_check_settings(launch), *_check_certificates(launch)]
    if launch.uses_serve_proxy and port:
        if is_listening("127.0.0.1", port):
            checks.append(DoctorCheck("serve", "ok", f"This shell uses ccproxy serve, on port {port}."))
        else:
            message = f"https_proxy points to port {port}, where nothing listens. Start: ccproxy serve"
            checks.append(DoctorCheck("serve", "problem", message))
    return [*checks, _check_proxy_startup(data_directory, launch.config)]


def _check_client(env: Mapping[str, str]) -> DoctorCheck:
    if path := shutil.which("claude", path=env.get("PATH")):
        return DoctorCheck("client", "ok", path)
    return DoctorCheck(
        "client", "warning", "No `claude` on PATH. Give its path: ccproxy run -- /path/to/claude"
    )


def _describe_running_proxy(proxy: registry.RunningProxy) -> DoctorCheck:
    port = proxy.record.port
    programs = proxy.find_dependents()
    start_time = time.strftime("%Y-%m-%d %H:%M", time.localtime(proxy.record.start_time))
    message = f"A proxy is running on port {port} (process {proxy.record.pid}, since {start_time})"
    message += f", for {diagnostic_messages.format_process_list(programs)}. " if programs else ". "
    state = (
        f"It records; to stop that: ccproxy stop {port}"
        if proxy.entry.is_recording
        else "It records nothing."
    )
    return DoctorCheck("running", "ok", message + state)


def _check_reachable(name: str, server: ServerOrigin, message: str) -> DoctorCheck:
    if is_loopback(server.host) and not is_listening(server.host, server.port):
        return DoctorCheck(name, "problem", f"Nothing listens at {server}. Start it, or correct its address.")
    return DoctorCheck(name, "ok", message)


def _check_routes(launch: CommandLaunch) -> Iterator[DoctorCheck]:
    config = launch.config
    for api in config.apis:
        proxy = config.get_chained_proxy(api.host, api.port)
        route_description = f"through {proxy}" if proxy else "directly"
        message = f"{api} is captured, and reached {route_description}."
        yield _check_reachable("API", proxy or api, message)
    for name in config.no_proxy_overrides:
        message = (
            f"{name} matches the API. ccproxy removes that match for the client, and applies it upstream."
        )
        yield DoctorCheck("no_proxy", "ok", message)
    if route := launch.hidden_route:
        message = f"{route} can route calls around the proxy. Unset it, or use the transcripts."
        yield DoctorCheck("API", "problem" if route in launch.env else "warning", message)


def _check_settings(launch: CommandLaunch) -> Iterator[DoctorCheck]:
    for layer in launch.layers:
        if layer.is_unreadable:
            message = f"{layer.source} cannot be read as JSON, so it is ignored. Correct it."
            yield DoctorCheck("settings", "warning", message)
    for override in launch.overrides:
        if override in launch.blocking_overrides:
            yield DoctorCheck("settings", "problem", str(override))
        elif not launch.uses_serve_proxy:
            scope = "`ccproxy run -- claude` works, but editors and SDK programs do not:"
            yield DoctorCheck("settings", "warning", f"{scope} {override}")
    if not launch.overrides:
        yield DoctorCheck("settings", "ok", "No settings file makes the client bypass the proxy.")


def _check_certificates(launch: CommandLaunch) -> Iterator[DoctorCheck]:
    if path := launch.config.extra_ca_path:
        if read_certificates(path):
            yield DoctorCheck("extra CA", "ok", f"{path} is trusted by the client and by the proxy.")
        else:
            message = (
                f"{EXTRA_CA_VARIABLE} is {path}, which is missing or has no PEM certificate. Correct it."
            )
            yield DoctorCheck("extra CA", "warning", message)
    if launch.env.get("NODE_TLS_REJECT_UNAUTHORIZED") == "0":
        message = "Despite NODE_TLS_REJECT_UNAUTHORIZED=0, ccproxy captures only a server that it can verify."
        yield DoctorCheck(
            "TLS", "warning", f"{message} For a private CA, set {EXTRA_CA_VARIABLE} to its file."
        )


def _check_proxy_startup(data_directory: Path, config: ProxyConfig) -> DoctorCheck:
    """Test a TLS handshake. No server is contacted, because the proxy connects only for a request."""
    try:
        with ProxyProcess(data_directory, replace(config, includes_password=True)) as proxy:
            ssl_context = ssl.create_default_context(cafile=proxy.variables[EXTRA_CA_VARIABLE])
            authorization = parse_origin(proxy.variables["https_proxy"], "https_proxy").authorization or ""
            for api in config.apis:
                with closing(
                    http.client.HTTPSConnection("127.0.0.1", proxy.port, timeout=30, context=ssl_context)
                ) as connection:
                    connection.set_tunnel(api.host, api.port, {"Proxy-Authorization": authorization})
                    connection.connect()
    except CcproxyError as error:
        return DoctorCheck("proxy", "problem", str(error))
    except OSError as error:
        return DoctorCheck(
            "proxy", "problem", f"A test connection failed: {error}. Delete {data_directory / 'ca'}."
        )
    if proxy.data_directory_error:
        return DoctorCheck("proxy", "problem", proxy.data_directory_error)
    return DoctorCheck("proxy", "ok", "It starts on loopback, and its certificate is accepted.")
