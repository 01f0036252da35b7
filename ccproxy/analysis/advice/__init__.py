"""Find what the user can change, and compute what each change would save.

`rules` propose actions, `session_savings` computes their saving in one session, `aggregate_savings` sums it
over sessions, and `ranking` removes the overlap between findings.
"""
