"""Errors, input checks, precision, compiling and files. No mathematics."""
