"""The steps of a run that the in-memory crawler and the durable crawler share."""
