"""The results of both papers, and those past them. `pl-negsym reproduce` runs them.

Each module has `run(context) -> Result`. It builds its widest model first, so that a backend that cannot hold
it refuses before any training.
"""

# Each experiment's name for `--only`, in the report's order, and its module.
EXPERIMENTS = {
    "circuit": "circuit",
    "images": "images",
    "symmetry": "symmetry",
    "architectures": "architectures",
    "baselines": "baselines",
    "representations": "representations",
    "negation-task": "negation_task",
    "full-size": "full_size",
    "cure": "cure",
    "plateau": "plateau",
    "noise": "noise",
    "hardware": "hardware",
    "posterior": "posterior",
    "meta": "meta",
    "large-bnn": "large_bnn",
    "deep-bnn": "deep_bnn",
    "deep-meta": "deep_meta",
    "omniglot": "omniglot",
}
# These take many minutes each, and so run only by name, with `--all` or with `--quick`.
LONG = ("hardware", "deep-bnn", "deep-meta", "omniglot")
