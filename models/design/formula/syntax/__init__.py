"""From text to a `Formula`.

`parse` splits it into terms, which `term_algebra` expands, and `expressions` reads each factor.
`checks` and `response_terms` refuse what was meant otherwise.
"""
