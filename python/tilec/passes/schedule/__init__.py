"""Chooses the instructions of gemms and copies."""
