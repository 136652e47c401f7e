"""The description-length task: codes that send labels to a receiver who has the inputs (Blier & Ollivier 2018).

A code's length measures what a model has learned, with the model's own complexity counted, and it bounds I(X;Y) from
below. Start reading at ``describe.py``, which plans each code and says why the lengths are valid.
"""
