"""The text export of Ascend's profiler (torch_npu), at every level."""
