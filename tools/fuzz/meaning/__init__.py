"""What a generated program means, by plain Python and NumPy.

The reference interpreter runs what tilec's front end has traced, so it shares that front end's mistakes. This
package reads the program's text instead. It follows `docs/language.md`, imports nothing of tilec, and has
only as much of the language as the generator writes.
"""

from tools.fuzz.meaning.execution import evaluate

__all__ = ["evaluate"]
