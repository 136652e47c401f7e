"""Networks that name their layers: ibrun's own, and users' modules."""
