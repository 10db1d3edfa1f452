"""The environment that a training process should start with."""

# Otherwise glibc hands each large tensor back to the kernel, and faults it in again next step.
ALLOCATOR_ENVIRONMENT = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
}
