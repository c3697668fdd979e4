title: Handwritten digits, as bundled with scikit-learn
source: https://archive.ics.uci.edu/ml/datasets/Optical+Recognition+of+Handwritten+Digits
layout: >-
  1,797 grey images that need no download. A fixed fifth of each class is the test set.
image_size: 8
classes: 10
credit: >-
  E. Alpaydin, Optical Recognition of Handwritten Digits, UCI Machine Learning
  Repository, 1998.
terms: See the UCI Machine Learning Repository.
