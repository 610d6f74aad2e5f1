"""The terms ``rw``, ``season`` and ``gp``. Each is a grouping whose levels are times or sites.

`terms` has their syntax. `times` and `sites` learn the levels and find a row's, and `cycles` keeps
a season in its place. `open_columns` are the ordinary weights for what their priors leave open.
"""
