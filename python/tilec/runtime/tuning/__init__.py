"""Finds the fastest of several configurations of a kernel.

    the caller                      compilers            a trial executor for each GPU
    traces each configuration  -->  compile it      -->  checks and times it, in a process that may die
    runs the user's functions  ------- inputs and the reference's outputs, once -->

| Module | Holds |
|---|---|
| `autotuner`, `options`, `results` | What users call, pass in and get back |
| `search`, `sweep` | Answering from a record, or else trying every configuration |
| `executors`, `cluster`, `bench` | Where a trial runs, here or on Ray, and what it does |
| `inputs`, `packing` | The data for trials, and how it reaches their processes |
| `records`, `describing` | Stored results, and their keys |

It may import all of the runtime.
"""
