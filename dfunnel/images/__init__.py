"""Finding, decoding, resampling and encoding images."""
