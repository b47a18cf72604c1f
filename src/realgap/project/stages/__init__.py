"""One file a command. Each function takes the project first, and is a method of `Project`."""
