title: Photographs of fire, against everything else
source: https://www.kaggle.com/datasets/varpit94/disaster-images-dataset
layout: >-
  A folder or zip with a folder for each kind of picture, or a table of labels. A class such as fire,
  wildfire or Fire_Disaster is fire, and the rest is not, so the Comprehensive Disaster Dataset
  serves as it is. The split comes from a table or from train/ and test/ folders; otherwise a fifth
  of the files, chosen by their paths, is the test set.
image_size: 96
classes: [no_fire, fire]
credit: >-
  The Comprehensive Disaster Dataset is by Niloy et al., 2021. The figures in the docs use other
  photographs, which docs/data.md credits.
terms: Those of the pictures that you give it. Nothing is downloaded.
