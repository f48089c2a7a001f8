"""One package for each framework, which reports to the recorder."""
