"""Three networks, on the images and on two explanations of them, joined by an SVM."""
