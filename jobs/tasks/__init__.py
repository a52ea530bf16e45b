"""One folder for each task. Only `jobs.registry` names them."""
