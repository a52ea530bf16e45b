"""What `import sentlab` does. It runs in the user's process, and so changes nothing that is global there."""
