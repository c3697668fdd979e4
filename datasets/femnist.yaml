title: FEMNIST, handwritten digits and letters by writer
source: https://leaf.cmu.edu
layout: >-
  An .npz, or the folder that holds it, with x_train, y_train and client_train, and the same for
  _test. The labels are 0 to 61, and client_train is each character's writer.
image_size: 28
classes: 62
credit: >-
  S. Caldas et al., LEAF: A Benchmark for Federated Settings, 2018. It is made from NIST Special
  Database 19.
terms: Those of LEAF and of NIST. Nothing is downloaded.
