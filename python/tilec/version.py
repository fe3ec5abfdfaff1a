"""The release's number, apart from `tilec` itself so that any layer may import it."""

__version__ = "0.1.0"
