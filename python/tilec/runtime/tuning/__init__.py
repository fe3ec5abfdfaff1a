"""Finds the fastest of several configurations of a kernel.

    the caller                      compilers            an executor for each GPU
    traces each configuration  -->  compile it      -->  checks and times it, in a process that may die
    runs the user's functions  ------- inputs and the reference's outputs, once -->

`search` drives this, and `records` remembers what it found.
"""
