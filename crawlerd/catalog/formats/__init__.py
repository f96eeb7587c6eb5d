"""The signed files and their rules: parsing, verifying and folding. Nothing here does I/O."""
