"""Import, export and redaction.

`redaction` removes private text from a report. `formats.proxy_password` masks the proxy password.
"""
