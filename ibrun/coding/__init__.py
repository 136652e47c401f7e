"""The description-length task: codes that send labels to a receiver who has the inputs.

Their lengths bound I(X;Y) from below. Start reading at `describe.py`, which plans each code and runs its models.
"""
