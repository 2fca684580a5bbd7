"""The SQL behind the views. Private."""
