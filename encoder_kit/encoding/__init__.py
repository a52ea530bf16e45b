"""From sentences to the tokens and batches that an encoder reads (section 3.1)."""
