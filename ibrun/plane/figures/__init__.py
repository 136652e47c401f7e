"""The figures of a plane job. Each function draws from a table, and none writes a file."""
