"""Estimators of a layer's information, one to a file, and the numerical routines that they share."""
