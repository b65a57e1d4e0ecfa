"""One-shot learning of Omniglot's characters, by binary layers on shared real features.

A task shows one drawing of each of 20 characters (*20-way, one-shot*), and asks which of them further drawings are.
First a convolutional network learns features. Then binary layers are meta-learned on those features, which stay fixed.

All settings were chosen with Early Aramaic and Sanskrit held out. The runs then train on all eight alphabets.
"""

import time

import torch
from torch import Tensor, nn
from torch.nn import functional

from pl_negsym.bayes import BinaryNetwork, MetaLearner
from pl_negsym.data import Characters, Episodes, Tasks, load_omniglot, omniglot_runs
from pl_negsym.experiments.born_machines.common.classifier_scores import class_scores
from pl_negsym.experiments.born_machines.common.families import BORN, FAMILIES, Family
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result, Value
from pl_negsym.training import fit

_SEEDS = 1
_WAYS = 20
_PROTOTYPES = "prototypes, real"

_FEATURES = 128
_FEATURE_STEPS = 9000
_FEATURE_WAYS = 64  # harder tasks than the test's give better features
_POOLED_SIDE = 4  # three poolings halve the side of 28, rounding up
_JITTER = 0.2  # the most that each entry of an image's affine map is changed
_ENCODING_BATCH = 1024

_META_STEPS = 300
_TASKS_PER_STEP = 2


class _Jitter(nn.Module):
    """In training, a small random shift, turn, stretch and shear of each image."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        uniform = 2 * torch.rand(len(x), 2, 3) - 1
        affine_maps = torch.eye(2, 3) + _JITTER * uniform
        grid = functional.affine_grid(affine_maps, list(x.shape), align_corners=False)
        return functional.grid_sample(x, grid, align_corners=False)


def _convolution_block(in_channels: int, out_channels: int, *, pool: bool) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)]
    if pool:
        layers.append(nn.MaxPool2d(2, ceil_mode=True))
    return [*layers, nn.BatchNorm2d(out_channels), nn.ReLU()]


class _Prototypes(nn.Module):
    """A prototypical network for one shot: a query's class is that of the example with the most similar features."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _Jitter(),
            *_convolution_block(1, 16, pool=True),
            *_convolution_block(16, 32, pool=True),
            *_convolution_block(32, 64, pool=False),
            *_convolution_block(64, 64, pool=True),
            nn.Flatten(),
            nn.Linear(64 * _POOLED_SIDE**2, _FEATURES, bias=False),
            nn.BatchNorm1d(_FEATURES, affine=False),
            nn.Tanh(),  # features of similar size, which weights of one size can use
        ).to(memory_format=torch.channels_last)
        self.log_sharpness = nn.Parameter(torch.tensor(10.0).log())  # turns a cosine similarity into a logit

    def task_features(self, images: Tensor) -> Tensor:
        """The features (tasks, examples, features) of images (tasks, examples, 1, 28, 28)."""
        return self.features(images.flatten(0, 1)).unflatten(0, images.shape[:2])

    def forward(self, x_support: Tensor, y_support: Tensor, x_query: Tensor) -> Tensor:
        """Logits (tasks, queries, classes). The support must hold one example of each class, in order."""
        images = torch.cat([x_support, x_query], 1)
        directions = functional.normalize(self.task_features(images), dim=-1)
        support, query = directions.split([x_support.shape[1], x_query.shape[1]], 1)
        cosine_similarities = query @ support.mT
        return cosine_similarities * self.log_sharpness.exp()

    def objective(self, x_support: Tensor, y_support: Tensor, x_query: Tensor, y_query: Tensor) -> Tensor:
        """What `fit` minimises: the log-loss at the queries."""
        logits = self(x_support, y_support, x_query)
        return functional.cross_entropy(logits.flatten(0, 1), y_query.flatten())


def _with_turns_and_mirrors(characters: Characters) -> Characters:
    """Make eight characters of each one: its four quarter turns, and those of its mirror image."""
    mirrored = characters.x.flip(3)
    views = []
    for images in (characters.x, mirrored):
        for quarter_turns in range(4):
            views.append(images.rot90(quarter_turns, dims=(2, 3)))
    labels = [characters.y * len(views) + view for view in range(len(views))]
    return Characters(torch.cat(views), torch.cat(labels), characters.alphabet.repeat(len(views)))


def _train_features(characters: Characters, steps: int) -> _Prototypes:
    model = _Prototypes()
    episodes = Episodes(characters.x, characters.y, steps, _FEATURE_WAYS, groups=characters.alphabet)
    fit(model, episodes, epochs=1, batch_size=1, lr=0.005, schedule="cosine", progress=False)
    return model.eval()


@torch.no_grad()
def _encode_characters(model: _Prototypes, characters: Characters) -> Characters:
    """Replace each training image by its features, after a jitter.

    The features have learned the unjittered images by heart, so tasks made of those would be too easy.
    """
    jitter = _Jitter()
    features = [model.features(jitter(images)) for images in characters.x.split(_ENCODING_BATCH)]
    return characters._replace(x=torch.cat(features))


@torch.no_grad()
def _encode_tasks(model: _Prototypes, tasks: Tasks) -> Tasks:
    return tasks._replace(x_support=model.task_features(tasks.x_support), x_query=model.task_features(tasks.x_query))


def _meta_train(learner: MetaLearner, encoded: Characters, steps: int, posterior_rate: float) -> None:
    step_sizes_and_scales = [learner.log_step_sizes, *learner.network.parameters()]
    groups = [
        {"params": step_sizes_and_scales, "lr": 0.002},
        {"params": learner.born.parameters(), "lr": posterior_rate},
    ]
    episodes = Episodes(encoded.x, encoded.y, _TASKS_PER_STEP * steps, _WAYS, queries=2, groups=encoded.alphabet)
    fit(
        learner,
        episodes,
        epochs=1,
        batch_size=_TASKS_PER_STEP,
        optimizer=torch.optim.Adam(groups, fused=True),
        schedule="cosine",
        clip=1.0,
        progress=False,
    )


def _binary_head(family: Family, encoded: Characters, steps: int) -> MetaLearner:
    network = BinaryNetwork(nn.Linear(_FEATURES, _WAYS, bias=False), scale=0.05, likelihood="categorical")
    learner = MetaLearner(network, family(network.n_weights), steps=10, step_size=0.6, order=1, beta=0.002, samples=8)
    # Classes are numbered at random, so the start can prefer none and its angles have little to learn.
    _meta_train(learner, encoded, steps // 3, posterior_rate=0.001)
    return learner


def _two_binary_layers(family: Family, encoded: Characters, steps: int) -> MetaLearner:
    module = nn.Sequential(
        nn.Linear(_FEATURES, _FEATURES, bias=False),
        nn.Tanh(),
        nn.Linear(_FEATURES, _WAYS, bias=False),
    )
    network = BinaryNetwork(module, likelihood="categorical")
    learner = MetaLearner(network, family(network.n_weights), steps=12, step_size=0.3, order=1, samples=4)
    _meta_train(learner, encoded, steps, posterior_rate=0.1)
    return learner


_ARCHITECTURES = {"binary head": _binary_head, "two binary layers": _two_binary_layers}


def _scores(probabilities: Tensor, test: Tasks, seconds: float) -> dict[str, Value]:
    return {**class_scores(probabilities, test.y_query), "seconds": round(seconds)}


def _train_and_score_all(
    context: Context, characters: Characters, test: Tasks, seed: int
) -> dict[str, dict[str, Value]]:
    """Each learner's scores for one seed. A learner's time includes that of the features, which all share."""
    torch.manual_seed(seed)
    start = time.perf_counter()
    prototypes = _train_features(characters, context.pick(_FEATURE_STEPS, quick=20))
    encoded = _encode_characters(prototypes, characters)
    encoded_test = _encode_tasks(prototypes, test)
    feature_seconds = time.perf_counter() - start

    with torch.no_grad():
        logits = prototypes(test.x_support, test.y_support, test.x_query)
    scores = {_PROTOTYPES: _scores(logits.softmax(-1), test, feature_seconds)}

    for architecture, train in _ARCHITECTURES.items():
        for family_name, family in FAMILIES.items():
            start = time.perf_counter()
            learner = train(family, encoded, context.pick(_META_STEPS, quick=3))
            seconds = feature_seconds + time.perf_counter() - start
            probabilities = learner(encoded_test.x_support, encoded_test.y_support, encoded_test.x_query)
            scores[f"{architecture}, {family_name}"] = _scores(probabilities, test, seconds)
    return scores


def run(context: Context) -> Result:
    """Train the features and each binary learner, and score them on Omniglot's own test runs."""
    context.require_own_device()
    alphabets = context.pick(None, quick=["Tagalog"])
    characters = _with_turns_and_mirrors(load_omniglot(alphabets))
    test = omniglot_runs()
    runs = [_train_and_score_all(context, characters, test, seed) for seed in context.seeds(_SEEDS)]

    result = Result("One-shot learning on Omniglot")
    result.text(
        "The 20 runs of Lake, Salakhutdinov and Tenenbaum: 20-way and one-shot, with 400 queries in all. Four "
        f"convolutions to {_FEATURES} features are trained under prototypes on eight other alphabets. The binary "
        "layers are then meta-learned on those features, to first order. Each time includes the features'."
    )
    rows = {}
    lines: list[Line] = []
    for learner in runs[0]:
        rows[learner] = result.add_scores(learner, [scores[learner] for scores in runs])
        lines.append([learner, *rows[learner].values()])
    metrics = list(rows[_PROTOTYPES])
    result.table(["Learner", *map(str.capitalize, metrics)], lines)

    born_learners = [f"{architecture}, {BORN}" for architecture in _ARCHITECTURES]
    summaries = [f"{rows[learner]['accuracy']} ({learner})" for learner in [_PROTOTYPES, *born_learners]]
    result.summary = f"accuracy {', '.join(summaries)}"
    return result
