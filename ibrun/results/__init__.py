"""The stored format of results: writing it, migrating it and opening it."""
