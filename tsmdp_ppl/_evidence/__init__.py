"""What has been observed, and its likelihood, as a sum of terms."""
