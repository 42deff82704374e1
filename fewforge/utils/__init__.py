"""Files, seeds, progress bars and devices. Any module may use these."""
