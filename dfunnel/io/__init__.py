"""Finding, decoding and writing images, tables and landmark files."""
