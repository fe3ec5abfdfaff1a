"""The author's C++ device functions, which NVRTC compiles and a kernel takes in as PTX. See docs/cpp.md."""
