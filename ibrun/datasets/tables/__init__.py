"""Reading a table of examples from a text, Excel or Parquet file."""
