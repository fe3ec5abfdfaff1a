"""NVIDIA GPUs from Ampere to Blackwell. Each family of instructions has a folder, with its own passes."""
