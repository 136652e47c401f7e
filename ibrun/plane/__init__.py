"""The task ``plane``: train an ensemble, and follow its layers through the information plane."""
