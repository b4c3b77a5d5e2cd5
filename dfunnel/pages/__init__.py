"""The HTML report, the live dashboard page, and their figures."""
