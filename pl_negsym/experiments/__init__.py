"""The results of both papers, and those past them. `pl-negsym reproduce` runs them.

    negational_symmetry/    The first paper: quantum neural networks that cannot tell an image from its negation
    born_machines/          The second paper: Bayesian binary networks and meta-learning with Born machines
    runner/                 What runs the experiments and writes their report
    train_command.py        The work behind `pl-negsym train`

An experiment is a module with a function `run(context) -> Result`. It builds its widest model first, so that a
backend that cannot hold it refuses before any training.

This file imports nothing, since `pl-negsym --help` reads it and must not wait for torch.
"""

# Each experiment's name for `--only`, in the report's order, and its module.
EXPERIMENTS = {
    "circuit": "negational_symmetry.circuit",
    "images": "negational_symmetry.images",
    "symmetry": "negational_symmetry.symmetry",
    "architectures": "negational_symmetry.architectures",
    "baselines": "negational_symmetry.baselines",
    "representations": "negational_symmetry.representations",
    "negation-task": "negational_symmetry.negation_task",
    "full-size": "negational_symmetry.full_size",
    "cure": "negational_symmetry.cure",
    "plateau": "negational_symmetry.plateau",
    "noise": "negational_symmetry.noise",
    "hardware": "negational_symmetry.hardware",
    "posterior": "born_machines.small_posteriors",
    "meta": "born_machines.meta",
    "large-bnn": "born_machines.large_bnn",
    "deep-bnn": "born_machines.deep_bnn",
    "deep-meta": "born_machines.deep_meta",
    "omniglot": "born_machines.omniglot",
}

# These take many minutes each, and so run only by name, with `--all` or with `--quick`.
LONG = ("hardware", "deep-bnn", "deep-meta", "omniglot")
