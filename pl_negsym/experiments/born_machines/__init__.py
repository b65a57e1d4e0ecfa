"""The second paper: meta-learning with Born machines (Nikoloska and Simeone, arXiv 2203.17089).

A Born machine is a circuit whose measured bits are the weights of a binary network, so that it stands for a posterior
over those weights. Our copy of the paper lacks its experiments. So these benchmarks are ours, and match no table or
figure of the paper's. docs/results-bayes.md shows their results.

Variational inference on one data set:

    small_posteriors    `posterior`: problems so small that the exact answer is known
    large_bnn           `large-bnn`: a linear classifier of MNIST with 784 binary weights
    deep_bnn            `deep-bnn`: networks with a binary hidden layer, beside the classical BayesBiNN

Meta-learning over many tasks:

    meta                `meta`: the paper's claim that meta-learning beats joint learning, on sinusoids
    deep_meta           `deep-meta`: a binary hidden layer, on sinusoids and as a demodulator
    omniglot            `omniglot`: one-shot learning of handwritten characters

`common/` holds no experiment, but the learners and scores that they use.
"""
