"""A network as pure Python, and the only code that reads or writes symbol JSON."""
