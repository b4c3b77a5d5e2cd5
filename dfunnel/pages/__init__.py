"""For people: the reports, the live page, their figures, and the sentences of a summary."""
