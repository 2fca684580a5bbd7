"""The readers: one per input format. Private."""
