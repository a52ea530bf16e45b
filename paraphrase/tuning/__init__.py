"""Fine-tuning a cross-encoder on the user's pairs, with the training step of `encoder_kit`."""
