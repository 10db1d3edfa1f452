"""What the report says: one file per section, each turning results into blocks."""
