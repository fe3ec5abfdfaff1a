"""Runs traced `tile` IR by its serial meaning, against which the compiler is tested.

Of `sim`, it imports only `hardware` and `arithmetic`.
"""

from tilec.sim.reference.interpreter import Interpreter

__all__ = ["Interpreter"]
