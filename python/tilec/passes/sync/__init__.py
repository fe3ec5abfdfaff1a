"""Orders the accesses that have hazards, with as few barriers as it can."""
