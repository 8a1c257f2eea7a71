"""Three networks, on the pictures and on two explanations of them, joined by an SVM."""
