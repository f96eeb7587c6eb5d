"""What a publisher runs: `crawlerd check`."""
