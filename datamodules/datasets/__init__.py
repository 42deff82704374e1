"""One file per data set. Each lists files and labels, and opens no image or video."""
