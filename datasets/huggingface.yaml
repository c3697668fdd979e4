title: A Hugging Face data set, on disk or on the Hub
source: data.path or data.repository
layout: >-
  A folder from save_to_disk, or any that load_dataset reads, with a column of samples and a column
  of labels.
image_size: 32
classes: []
credit: That of the data set's own card.
terms: Those of the data set's own card.
