"""What durable runs have fetched: their results and captures, and the datasets that they add up to."""
