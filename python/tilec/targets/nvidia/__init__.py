"""NVIDIA GPUs from Ampere to Hopper, with one module for each family of instructions."""
