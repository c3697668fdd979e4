title: Your own table, with a row for each sample
source: data.path
layout: >-
  A CSV, TSV, Parquet or spreadsheet file whose header names the columns, of which data.target is
  predicted; or an .npz with N x F features in x, and y.
image_size: 32
classes: []
credit: Yours.
terms: Yours.
