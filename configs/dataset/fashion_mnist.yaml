# Pictures of clothing (Xiao, Rasul and Vollgraf).
_target_: ibrun.datasets.mnist.FashionMnist
