"""Builds the IR of one trace.

`builder` appends ops to nested scopes, `emission` turns expressions into ops, and `tracer` decides when.
`buffers`, `control`, `kernels` and `signature` build their parts of a program through the current tracer.
Of `frontend` it may import `expressions` and `source`.
"""
