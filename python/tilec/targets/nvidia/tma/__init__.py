"""Copies by TMA, the tensor memory accelerator: its tensor maps, and the passes that choose it for stores."""
