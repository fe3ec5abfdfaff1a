"""Files on disk.

`disk` is the cache's folder, and `build` identifies the build of the compiler that filled it. `archive` is
the ZIP format of the cache's entries and of saved kernels.

Of the runtime, it imports only `log`.
"""
