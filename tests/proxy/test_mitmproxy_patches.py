"""The private code that `mitmproxy_patches`, `fast_path` and `tls` depend on is unchanged.

When it changes, review the change against those three modules before you update the digest.
"""

import hashlib
import inspect
import pkgutil
import subprocess
import sys

import pytest

SOURCE_DIGESTS = {
    "mitmproxy.addonmanager:AddonManager": "6be8dc580f5c",
    "mitmproxy.addons.next_layer:NextLayer.next_layer": "d277fef31bbe",
    "mitmproxy.addons.tlsconfig:TlsConfig.tls_start_client": "d3093c897eea",
    "mitmproxy.addons.tlsconfig:TlsConfig.tls_start_server": "2e2dc9c25670",
    "mitmproxy.certs:CertStore.get_cert": "27b572900de2",
    "mitmproxy.proxy.layers.http._events:RequestHeaders": "0275818f0142",
    "mitmproxy.proxy.layers.http._upstream_proxy:HttpUpstreamProxy": "18b321608806",
    "mitmproxy.proxy.layers.http:HttpLayer": "8da4a8a48e63",
    "mitmproxy.proxy.layers.http:HttpStream": "baaac4f7cdb3",
    "mitmproxy.proxy.layers.tls:TLSLayer": "c52e04ed2c41",
    "mitmproxy.proxy.layers.tls:parse_client_hello": "537b0089913d",
    "mitmproxy.proxy.mode_servers:ProxyConnectionHandler": "10e340d70b3f",
    "mitmproxy.proxy.mode_servers:ServerInstance.handle_stream": "21eea06f208c",
    "mitmproxy.proxy.server:ConnectionHandler": "f7209a1273f3",
    "OpenSSL.SSL:Connection.recv": "84b0e9671ae3",
    "OpenSSL.SSL:Connection.sendall": "785e1f1d7d7e",
}


@pytest.mark.parametrize("object_name", SOURCE_DIGESTS)
def test_private_source_is_unchanged(object_name):
    source = inspect.getsource(pkgutil.resolve_name(object_name))
    assert hashlib.sha256(source.encode()).hexdigest()[:12] == SOURCE_DIGESTS[object_name]


def test_worker_does_not_import_unused_addons():
    code = (
        "from ccproxy.proxy import worker; worker._skip_unused_addon_imports(); "
        "import ccproxy.proxy.proxy_master, sys"
    )
    loaded_modules = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(*sys.modules)"], text=True
    ).split()
    assert "mitmproxy.addons.core" in loaded_modules
    assert not {"flask", "ldap3"} & set(loaded_modules)
