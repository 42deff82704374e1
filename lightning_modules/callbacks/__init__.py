"""What the command line adds to a fit: seeds, provenance, resuming, export, and checks and logs."""
