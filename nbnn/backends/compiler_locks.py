"""The CPU compiler's locks. The scheduler takes them before a fork, or the child could find them held for ever."""

import threading

KERNEL_CACHE, IN_LLVM = threading.RLock(), threading.RLock()
