"""What the commands do once their arguments are understood: lay out jobs, run them, and present the results."""
