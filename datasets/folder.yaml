title: Your own pictures, recordings or arrays
source: data.path
layout: >-
  A folder or zip with a folder for each class, with or without folders for splits and owners
  around those, or with a table of labels; or an .npz with x and y, or with x_train, y_train,
  x_test and y_test.
image_size: 32
classes: []
credit: Yours.
terms: Yours.
