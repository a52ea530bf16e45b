"""Everything that knows Ray: starting or joining it, sizing work to it, and running trials on it."""
