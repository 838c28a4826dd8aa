"""Turns users' Python functions into graphs.

`jit` keeps the plans of a function, and `tracing` makes one. A plan is used again if the call has the same
`arguments`, which may be nested in `trees`, and if nothing has changed among the function's `captures`.
"""
