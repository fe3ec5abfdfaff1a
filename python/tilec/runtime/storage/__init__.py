"""The disk cache, and the kind of file that its entries and saved kernels are."""
