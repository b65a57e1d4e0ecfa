"""The learners and scores that the second paper's experiments use.

For all of them:

    families             The kinds of posterior that are compared: a Born machine, mean-field, and a Markov chain
    classifier_scores    Accuracy, log-loss and calibration error

For `deep_bnn`:

    bayes_binn           BayesBiNN, a classical way to train a Bayesian binary network

For the sinusoids of `meta` and `deep_meta`:

    meta_training        How any learner is meta-trained, tuned and scored
    bump_learners        The paper's setting: a fixed network, and only the circuit is learned
    feature_learners     Learners with real weights: heads on shared features, and ordinary MAML
"""
