"""The import from the tables of ONIX's Go crawler."""
