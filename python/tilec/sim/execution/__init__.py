"""Translates a kernel into steps, and runs them for each block. It defines no instruction.

It may import `sanitizer`, `hardware` and `arithmetic`.
"""
