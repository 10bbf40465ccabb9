"""Measured time: where one step of a module goes, by kernel, line, scope, phase and collective.

`report` is the result, and needs no arrays. `measuring` makes it from a profile's events.
"""
