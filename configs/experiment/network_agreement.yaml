# @package _global_
# Agreement of networks in the plane against the correlation of their weights.
study:
  _target_: ibrun.studies.network_agreement.NetworkAgreement
