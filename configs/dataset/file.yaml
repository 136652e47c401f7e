# Your own data: add dataset.path=FILE.
_target_: ibrun.datasets.files.DataFile
