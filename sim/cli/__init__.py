"""The `omnipipe` command: parse, call, print."""
