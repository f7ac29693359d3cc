"""The HTTP relay, which `watch --listen` and the capture of a script both use."""
