"""Looking at loaded results from Python: by job, by network and by layer."""
