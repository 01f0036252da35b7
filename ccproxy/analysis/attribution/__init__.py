"""Cost attribution: what each call's prompt contained, and what each part of it cost."""
