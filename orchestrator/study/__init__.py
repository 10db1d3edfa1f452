"""Studies: the schema, loading, overrides and variants."""
