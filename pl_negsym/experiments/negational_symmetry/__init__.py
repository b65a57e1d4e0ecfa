"""The first paper: negational symmetry (Dong, Kampffmeyer, Voiculescu and Xing, arXiv 2105.09580).

The *negation* of a binary image flips every bit. The paper shows that its quantum neural networks (QNNs) give an
image and its negation the same output, whatever their weights. It calls five QNNs Q1 to Q5, and compares them with
dense networks D1 to D4 and convolutional ones C1 and C2, on MNIST's 3 and 6 at 4x4 pixels.

The paper's results:

    circuit            Figure 1: the circuit
    images             Figure 3: the images, and how many the paper's filter keeps
    symmetry           Tables 1 and 2, Theorems 1 and 2: which outputs are even or odd under negation
    architectures      Table 3: the accuracy of Q1 to Q5
    baselines          Table 4 and Figure 2: classical networks on negated images
    representations    Section 4.3 and Figure 4: the features of a negated image
    negation_task      Table 5: telling an image from its negation

Past the paper:

    full_size          Tables 3 to 5 at 28x28 pixels
    cure               Two changes to the circuit that solve Table 5's task
    plateau            The barren plateau of the paper's initial angles
    noise              The symmetry under shots and noise
    hardware           Pruning a QNN until it runs on a device

`common/` holds no experiment, but the code that several of them share.
"""
