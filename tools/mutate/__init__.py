"""Checks that damaged IR and damaged saved kernels get diagnostics."""
