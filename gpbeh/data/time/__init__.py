"""A file's time column: finding it, reading its dates, and putting rows on an even grid."""
