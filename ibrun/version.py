"""The release number. Finished jobs are reused only by the release that wrote them."""

VERSION = "0.3.0"
