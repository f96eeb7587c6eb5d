"""What a publisher runs: `crawlerd publish` and `crawlerd check`."""
