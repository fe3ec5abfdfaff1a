"""Traces a Python function into a module of the `tile` dialect.

    program      runs a trace, and inlines macros; `eager` tells which kind of function it was given
    rewrite      turns the function's `if`, `for` and assignments into calls on an `activation`
    definitions  finds the function's source text
    tracing/     builds the IR: scopes, buffers, control flow, kernels and the signature
    expressions/ run-time scalars, which become IR only when a statement needs them
    source       finds the author's line for an error; `mistakes` rewords Python's own exceptions

It may import `analysis`, `ir`, `layout` and what lies below them, but never `language`.
"""
