"""Compiling, precision, and every use of the parts of JAX and NumPyro that may change."""
