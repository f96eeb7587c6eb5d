"""The fixed limits of catalog sync. Those that operators change are settings."""

MAX_ID_BYTES = 512
MAX_ENTRIES_PER_INDEX = 20_000
MAX_CHANGES_PER_ENTRY = 2_000
MAX_NAMES_PER_ENTRY = 100
"""The most items in each of an entry's networkIds, schemaTypes and dependencies.masters."""
MAX_INDEXES_PER_PUBLISHER = 1_000
MAX_KEYS_PER_DOCUMENT_SET = 32
"""Distinct keys that one index, or one chain of files, may make the crawler look up."""
MAX_VERSION = 2**63 - 1
MAX_REDIRECTS = 5
CATALOG_SIZE_FACTOR = 4
"""The files of one sync, and the catalog that they fold to, may be this many times maxDecompressedBytes."""
MAX_REPAIRS = 3
"""Repairs have a limit, because content that Discovery discards stays different for ever."""
