"""The fit with no settings: many candidates, judged on held-out blocks and averaged."""
