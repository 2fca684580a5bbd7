"""The Parquet store on disk. Private: `tracekit.Store` is the way in."""
