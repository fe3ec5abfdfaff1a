"""The rewrites that do not depend on the GPU. `pipeline.py` lists them in order."""
