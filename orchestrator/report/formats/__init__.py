"""One file per output format. Each keeps a user's text from being read as markup."""
