"""ListMLE (section 3.2), the pair head's loss, a user's loss, and the loss of a batch."""
