"""Statistics, tables, figures and the page, read from MLflow alone."""
