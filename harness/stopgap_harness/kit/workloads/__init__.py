"""Workloads: sessions on mlx-lm that know no patch, and the rules that hold of any session.

An input is a JSON object with a value for some of a workload's dimensions. The others take their
first value. A scenario names a few inputs that break a rule, and comparisons draw more around them.
"""
