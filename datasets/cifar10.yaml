title: CIFAR-10, small photographs of ten kinds of thing
source: https://www.cs.toronto.edu/~kriz/cifar.html
downloads:
  https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz: md5:c58f30108f718f92721af3b95e74349a
layout: >-
  torchvision's folder, cifar-10-batches-py, or the folder that holds it; or a folder of .npz
  shards with x and y, each with "train" or "test" in its name; or one .npz with x_train, y_train,
  x_test and y_test.
image_size: 32
classes: [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
credit: A. Krizhevsky, Learning Multiple Layers of Features from Tiny Images, 2009.
terms: No licence is stated.
