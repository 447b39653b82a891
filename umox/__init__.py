"""The command line, the config, and the wiring between the other packages."""
