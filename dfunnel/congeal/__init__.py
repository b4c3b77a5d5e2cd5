"""Congealing and funnelling (Huang, Jain and Learned-Miller, 2007), on arrays. Start reading at `loop.py`."""
