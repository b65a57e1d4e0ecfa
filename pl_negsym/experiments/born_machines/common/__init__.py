"""The learners and scores that the second paper's experiments use.

families             The kinds of posterior that are compared: a Born machine, mean-field, and a Markov chain
classifier_scores    Accuracy, log-loss and calibration error
bayes_binn           BayesBiNN, a classical way to train a Bayesian binary network
meta_learners        The learners of sinusoids, and how each is trained and tuned
"""
