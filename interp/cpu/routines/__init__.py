"""Algorithms that do not depend on a module's shapes, as plain `@njit` Python.

Each is compiled once for a machine and its element types, and kept in the kernel cache. Kernels call it through
`calling`. Only `compiling` imports the others, and Numba with them, so a module that needs no new routine pays nothing.
"""
