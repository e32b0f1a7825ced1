"""NObSP: what each input contributes to a model's output."""
