"""Reading what passes the relay. Only `watcher.py` touches the machine."""
