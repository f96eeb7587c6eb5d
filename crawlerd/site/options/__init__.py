"""What a run is asked to do: the table of options, and the plan that they make."""
