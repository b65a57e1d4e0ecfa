"""What the first paper's experiments share.

datasets           MNIST's 3 and 6, and the task of telling an image from its negation
models             The QNNs Q1 to Q5 and the classical baselines, by their names in the paper
protocols          The two ways to train them: the authors' and ours
negation_scores    Their accuracy on a test set and on its negation, as rows and tables of the report
"""
