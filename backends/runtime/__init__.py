"""Generated C to something callable: compilers, the thread pool, loading, and emulation."""
