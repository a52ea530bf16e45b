"""From a plan to its results: the driver of a run, and the commands that work on what it stored."""
