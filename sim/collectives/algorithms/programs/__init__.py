"""Algorithms that users bring, as transfers of chunks: plug-ins and MSCCL files. Each is proved first."""
