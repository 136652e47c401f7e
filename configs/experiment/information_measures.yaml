# @package _global_
# A task's entropies, divergences and minimum-information bounds, beside its layers.
study:
  _target_: ibrun.studies.information_measures.InformationMeasures
