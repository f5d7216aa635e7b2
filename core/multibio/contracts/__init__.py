"""What plugins implement and are handed: hooks, components, samples, trials and errors."""
