"""Why results differ."""
