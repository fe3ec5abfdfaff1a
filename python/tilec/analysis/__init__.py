"""Facts about tile IR. An analysis changes nothing, and is out of date once an op has been erased."""
