"""The rewrites that serve every GPU, in a folder for each phase. `pipeline.py` lists them in order."""
