"""`review`: a page on which to look through results, and to correct or mark landmarks."""
