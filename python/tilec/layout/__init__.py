"""Layout algebra, on plain values: which thread holds an element, and where memory keeps it."""
