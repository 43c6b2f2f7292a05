"""What every layer shares and no framework touches: errors, options, files, signals and users' code."""
