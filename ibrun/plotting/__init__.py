"""Showing numbers: the figures' style and captions, intervals, and tables as text and CSV."""
