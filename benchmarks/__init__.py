"""Each module is one command. docs/performance.md describes them."""
