"""Classify numbers with the defaults, save the model, and ask for negational symmetry on images."""

import tempfile
from pathlib import Path

from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from pl_negsym import QNNClassifier, load, save
from pl_negsym.data import load_mnist

wine = load_wine()
names = wine.target_names[wine.target]  # labels may be strings
x, x_test, y, y_test = train_test_split(wine.data, names, random_state=0)
classifier = QNNClassifier(random_state=0).fit(x, y)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "wine.safetensors")
    save(classifier, path)
    classifier = load(path)
print(f"Wine: {classifier.score(x_test, y_test):.1%}. The first rows are {classifier.predict(x_test[:3])}.")

# A symmetric classifier gives an image and its negation, with black and white swapped, the same answer.
train, test = load_mnist((3, 6))
for symmetric in (False, True):
    classifier = QNNClassifier(32, symmetric=symmetric, epochs=2, random_state=0).fit(*train)
    plain = classifier.score(*test)
    negated = classifier.score(*test.negated())
    print(f"3 v 6 with {symmetric=}: {plain:.1%} on the test images, {negated:.1%} on their negation.")
