"""RAM, NUMA nodes, the page cache and storage."""
