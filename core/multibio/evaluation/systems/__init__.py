"""What the runner evaluates: graphs, stored models, fusion rules and score columns."""
