"""Facts about tile IR. An analysis changes nothing, and is out of date once an op has been erased.

    integers     indices, facts, evaluation, injectivity, dataflow
    buffers      views, accesses, lifetimes, pressure, parameters, shared_memory, tensor_memory
    threads      uniformity, threads, ownership, replicas
    dependences  hazards, hazard_index, disjointness, statements, lookahead, updates
    idioms       accumulations, decays, gemms, moves

`declined` is how any of them says that a fast path does not apply.
"""
