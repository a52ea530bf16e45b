"""The functions behind `sentlab`. They run in the user's process, and so change nothing that is global there."""
