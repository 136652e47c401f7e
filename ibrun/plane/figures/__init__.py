"""The figures of a plane job. No function here writes a file."""
