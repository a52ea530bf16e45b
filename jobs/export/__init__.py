"""A saved model as a folder to hand on, with its model card."""
