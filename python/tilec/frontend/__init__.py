"""Traces Python functions into the `tile` dialect.

`rewrite` turns a function's syntax into calls on an `activation`, which builds control flow (`control`,
`kernels`) through the `tracer`. Scalars are expressions (`values`, `arithmetic`, `ranges`) until a statement
needs them as ops (`emission`). `program` drives all this, and `signature` gives the result its arguments.
"""
