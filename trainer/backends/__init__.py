"""Who executes a graph: the interface, and a folder for each framework."""
