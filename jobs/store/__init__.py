"""The storage's layout, and typed records of trials and experiments."""
