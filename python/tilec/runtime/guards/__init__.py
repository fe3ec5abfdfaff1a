"""Notices when a value that a function read while it was traced has changed.

| module | holds |
|---|---|
| `reads` | the variables, attributes and items that a function's code mentions |
| `search`, `libraries` | the values that those lead to, through the user's code and data |
| `guard` | the test of one such value |
| `watching` | all the tests of a trace, as one function that is quick enough for each launch |
| `table` | what was made of each trace, for as long as its guards hold |

Of the runtime, it imports only `arguments` and `torch_state`.
"""

from tilec.runtime.guards.table import Entry, GuardedTable
from tilec.runtime.guards.watching import Guards, own_changes_ignored, watch

__all__ = ["Entry", "GuardedTable", "Guards", "own_changes_ignored", "watch"]
