"""The ops that every vendor's code uses, built on `execution`. Importing a module registers its ops."""

from tilec.sim.ops import access, assembly, clock, control, vectors  # noqa: F401
