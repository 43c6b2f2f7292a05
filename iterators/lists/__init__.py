"""Tab-separated lists, and the sources that read the files they name."""
