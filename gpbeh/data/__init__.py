"""Records, lag windows, scaling, file reading and example plants. Nothing here imports torch."""
