from ccproxy.cli import script

raise SystemExit(script())
