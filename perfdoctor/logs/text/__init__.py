"""Text as people save and paste it, to whole lines."""
