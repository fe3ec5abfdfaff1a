"""NVIDIA GPUs from Ampere to Blackwell, with one module for each family of instructions."""
