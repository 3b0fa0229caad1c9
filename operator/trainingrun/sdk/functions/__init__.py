"""Turns a Python function into code and a command, with no pickles."""
