"""Places buffers in shared memory."""
