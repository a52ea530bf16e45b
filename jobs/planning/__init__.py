"""What every task's plan needs: the spec's files, splits and pretrained models."""
