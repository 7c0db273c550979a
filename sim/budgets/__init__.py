"""HCCL's task, stream and workspace reservations."""
