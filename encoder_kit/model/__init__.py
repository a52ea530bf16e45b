"""Reading a pretrained encoder, and the ways through it."""
