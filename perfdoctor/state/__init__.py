"""What is true of a run, worked out once: its GPUs, where its weights lie, the speed it should have, its wait."""
