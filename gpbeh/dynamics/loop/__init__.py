"""The one form with its derivatives: what simulation-error fits, their bands and their filters run on."""
