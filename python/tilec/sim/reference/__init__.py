"""The serial meaning of traced `tile` IR, against which the compiler is tested."""

from tilec.sim.reference.interpreter import Interpreter

__all__ = ["Interpreter"]
