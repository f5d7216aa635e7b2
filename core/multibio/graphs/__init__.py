"""From plugins and YAML files to checked graphs."""
