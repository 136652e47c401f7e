# Keys that every dataset shares. Setting one that the chosen dataset does not use is an error.
gain: null # symmetric_12bit_soft: steepness of the sigmoid
root: null # mnist, fashion_mnist: a folder of IDX files; null downloads them
mirrors: null # mnist, fashion_mnist: addresses to download from; null is the standard ones
path: null # file: a CSV, TSV, .csv.gz, Excel, Parquet, .npz or .mat file
label: null # file: the label column or array; null looks for a usual name
inputs: null # file: the columns, or the array, to use as inputs; null takes all but ids and free text
ignore: null # file: table columns to leave out, such as [id]
classes: null # file: cut a numeric label into so many equally filled classes
header: null # file: whether a table has a header row; null judges from the rows
decimal: null # file: point or comma; null reads it from the numbers
shuffle_labels: false # the control: permute the labels, so that they say nothing about the inputs
