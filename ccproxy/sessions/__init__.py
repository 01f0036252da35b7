"""The library: which sessions exist, which calls are whose, their totals, and following a live one."""
