"""Logs of real systems, and the formats that the library stores."""
