"""Tasks that users write: what they declare, what their training gets, and how the engine runs them."""
