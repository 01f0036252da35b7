"""The entry point of the proxy process."""

import importlib.util
import sys


def _skip_unused_addon_imports() -> None:
    """Bypass the package's `__init__`: it imports every addon, Flask and LDAP, costing time and memory."""
    if spec := importlib.util.find_spec("mitmproxy.addons"):
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)


if __name__ == "__main__":
    _skip_unused_addon_imports()
    from ccproxy.proxy.proxy_master import main

    main()
