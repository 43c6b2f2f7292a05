"""The graph that MXNet executes in place of the user's: it steps round faulty kernels, and takes faster ones.

Variables keep their names and outputs their order. Layers may be renamed, so outputs are read by position.
"""
