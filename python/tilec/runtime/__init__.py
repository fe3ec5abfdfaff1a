"""Compiles traced programs, binds arguments to them, and runs them on a GPU or in the simulator."""
