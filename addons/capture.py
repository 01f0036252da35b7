"""Record Claude Code's calls inside your own mitmproxy: mitmdump -s addons/capture.py"""

from ccproxy.proxy.addon import CaptureAddon

addons = [CaptureAddon()]
