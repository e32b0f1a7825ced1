"""Each kind of data file as a `Table`."""
