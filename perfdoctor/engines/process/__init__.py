"""Starting an engine's processes, watching them and ending them."""
