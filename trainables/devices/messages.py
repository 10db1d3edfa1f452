"""Reading the error messages of torch and of the GPU's libraries."""

import re

_NO_MEMORY = re.compile(
    "out of memory|can't allocate memory|Invalid buffer size"  # torch on a GPU, a CPU, and MPS
    "|ALLOC_FAILED|ALLOCATION_FAILED"  # cuBLAS and cuDNN 8, and cuDNN 9
    "|STATUS_NOT_INITIALIZED|unable to find an engine"  # no room for a handle, or a workspace
)


def says_out_of_memory(message: str) -> bool:
    return _NO_MEMORY.search(message) is not None


def first_line(error: BaseException) -> str:
    """CUDA's messages go on with lines of general advice."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
