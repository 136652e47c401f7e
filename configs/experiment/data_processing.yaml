# @package _global_
# How often binned values break the data-processing inequality.
study:
  _target_: ibrun.studies.data_processing.DataProcessing
