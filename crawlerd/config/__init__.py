"""Settings, from flags, the environment and one YAML file."""
