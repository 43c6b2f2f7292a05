"""Several runs at once: comparing them, reporting on them, and sweeping over settings."""
