"""Options: the things that a user chooses between, such as ``optimizer=adam``, and the keys that each one takes."""
