"""perfdoctor in a real container engine, on two NUMA nodes, and on Windows's Python. Each needs Debian and root."""
