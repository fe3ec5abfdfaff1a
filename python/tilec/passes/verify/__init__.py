"""Refuses IR that is not a traced program, so that no later pass has to check."""
