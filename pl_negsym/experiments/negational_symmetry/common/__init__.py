"""What the first paper's experiments share.

protocols          The models, the data, and the two ways to train
negation_scores    A model's accuracy on a test set and on its negation, as rows of the report
"""
