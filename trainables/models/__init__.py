"""One file per model family, and the catalogue that names them."""
