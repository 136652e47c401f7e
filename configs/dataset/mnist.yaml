# Handwritten digits (LeCun, Cortes and Burges).
_target_: ibrun.datasets.mnist.Mnist
