"""What operators read and do: status, repairs, blocks, and the configuration that nodes share."""
