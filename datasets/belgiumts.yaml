title: BelgiumTS for Classification, 62 kinds of traffic sign
source: https://btsd.ethz.ch/shareddata/
downloads:  # We know no checksum of these. A zip checks each of its own files.
  https://btsd.ethz.ch/shareddata/BelgiumTSC/BelgiumTSC_Training.zip: null
  https://btsd.ethz.ch/shareddata/BelgiumTSC/BelgiumTSC_Testing.zip: null
layout: >-
  Training/CLASS/POLE_VIEW.ppm and Testing/CLASS/POLE_VIEW.ppm, in a folder, in one zip, or in a
  folder of zips; or an .npz with x_train, y_train, x_test, y_test and, optionally, track_train.
image_size: 28
classes: 62
credit: >-
  R. Timofte, K. Zimmermann and L. Van Gool, Multi-view Traffic Sign Detection, Recognition, and 3D
  Localisation, Machine Vision and Applications, 2011, doi:10.1007/s00138-011-0391-3.
  R. Timofte and L. Van Gool, Sparse representation based projections, BMVC 2011.
terms: No licence is stated. The authors ask to be cited.
