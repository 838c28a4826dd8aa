"""Turns users' Python functions into graphs.

`jit` keeps the plans of a function, and `tracing` makes one, by calling it on the arrays of `traced`. A plan is used
again if the call has the same `arguments`, which may be nested in `trees`, and if nothing has changed among the
function's `captures`. `inputs` ties the arguments' memory to the plan, and `results` hands the outputs back.
`repeating` skips most of that for a simple call that is like the last.
"""
