"""T5 split over many cores with Mesh TensorFlow. Importing this package, or `layout`, loads no TensorFlow."""
