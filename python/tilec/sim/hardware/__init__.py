"""A GPU's lanes, memories, banks and limits, for any vendor. Of `sim`, it imports only `arithmetic`."""
