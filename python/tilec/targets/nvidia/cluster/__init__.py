"""Thread block clusters, and multicast within them."""
