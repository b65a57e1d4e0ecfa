"""One-shot learning of Omniglot's characters, by binary layers on shared real features."""

import time
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pl_negsym.bayes import BinaryNetwork, MetaLearner
from pl_negsym.data import Characters, Episodes, Tasks, load_omniglot, omniglot_runs
from pl_negsym.experiments.born_machines.common.classifier_scores import class_scores
from pl_negsym.experiments.born_machines.common.families import BORN, FAMILIES, Family
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result
from pl_negsym.training import fit

# All settings were chosen with Early Aramaic and Sanskrit held out. The runs then train on all eight alphabets.
_WAYS = 20
_FEATURES = 128
_WARM_UP_WAYS = 64  # harder tasks than the test's give better features
_JITTER = 0.2  # the most that each entry of an image's affine map is changed


class _Jitter(nn.Module):
    """In training, a small random shift, turn, stretch and shear of each image."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        maps = torch.eye(2, 3) + _JITTER * (2 * torch.rand(len(x), 2, 3) - 1)
        return functional.grid_sample(x, functional.affine_grid(maps, list(x.shape), False), align_corners=False)


def _convolution(before: int, after: int, pools: bool) -> list[nn.Module]:
    pooling = [nn.MaxPool2d(2, ceil_mode=True)] if pools else []
    return [nn.Conv2d(before, after, 3, padding=1, bias=False), *pooling, nn.BatchNorm2d(after), nn.ReLU()]


class Prototypes(nn.Module):
    """A prototypical network for one shot: a query's class is that of the example with the most similar features."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _Jitter(),
            *_convolution(1, 16, pools=True),
            *_convolution(16, 32, pools=True),
            *_convolution(32, 64, pools=False),
            *_convolution(64, 64, pools=True),
            nn.Flatten(),
            nn.Linear(64 * 4 * 4, _FEATURES, bias=False),
            nn.BatchNorm1d(_FEATURES, affine=False),
            nn.Tanh(),  # features of like size, which weights of one size can use
        ).to(memory_format=torch.channels_last)
        self.log_sharpness = nn.Parameter(torch.tensor(10.0).log())

    def forward(self, x_support: Tensor, y_support: Tensor, x_query: Tensor) -> Tensor:
        """Logits (tasks, queries, classes). The support must hold one example of each class, in order."""
        images = torch.cat([x_support, x_query], 1)
        directions = functional.normalize(self.features(images.flatten(0, 1))).unflatten(0, images.shape[:2])
        support, query = directions.split([x_support.shape[1], x_query.shape[1]], 1)
        return query @ support.mT * self.log_sharpness.exp()

    def objective(self, x_support: Tensor, y_support: Tensor, x_query: Tensor, y_query: Tensor) -> Tensor:
        return functional.cross_entropy(self(x_support, y_support, x_query).flatten(0, 1), y_query.flatten())


def with_turns_and_mirrors(characters: Characters) -> Characters:
    """Each character in its eight positions, as eight characters of its alphabet."""
    views = [side.rot90(turns, (2, 3)) for side in (characters.x, characters.x.flip(3)) for turns in range(4)]
    labels = [characters.y * len(views) + view for view in range(len(views))]
    return Characters(torch.cat(views), torch.cat(labels), characters.alphabet.repeat(len(views)))


def train_features(characters: Characters, steps: int) -> Prototypes:
    model = Prototypes()
    episodes = Episodes(characters.x, characters.y, steps, _WARM_UP_WAYS, groups=characters.alphabet)
    fit(model, episodes, epochs=1, batch_size=1, lr=0.005, schedule="cosine", progress=False)
    return model.eval()


@torch.no_grad()
def encode(model: Prototypes, characters: Characters) -> Characters:
    """The features of jittered images. Unjittered ones, which the features have learned by heart, would be too easy."""
    jitter = _Jitter()
    return characters._replace(x=torch.cat([model.features(jitter(some)) for some in characters.x.split(1024)]))


@torch.no_grad()
def encode_tasks(model: Prototypes, tasks: Tasks) -> Tasks:
    support, query = (model.features(x.flatten(0, 1)).unflatten(0, x.shape[:2]) for x in tasks[::2])
    return tasks._replace(x_support=support, x_query=query)


def _meta_train(learner: MetaLearner, encoded: Characters, steps: int, angle_rate: float) -> MetaLearner:
    sizes = [learner.log_step_sizes, *learner.network.parameters()]
    groups = [{"params": sizes, "lr": 0.002}, {"params": learner.born.parameters(), "lr": angle_rate}]
    episodes = Episodes(encoded.x, encoded.y, 2 * steps, _WAYS, queries=2, groups=encoded.alphabet)
    optimizer = torch.optim.Adam(groups, fused=True)
    fit(learner, episodes, epochs=1, batch_size=2, optimizer=optimizer, schedule="cosine", clip=1.0, progress=False)
    return learner


def binary_head(family: Family, encoded: Characters, steps: int) -> MetaLearner:
    network = BinaryNetwork(nn.Linear(_FEATURES, _WAYS, bias=False), scale=0.05, likelihood="categorical")
    learner = MetaLearner(network, family(network.n_weights), steps=10, step_size=0.6, order=1, beta=0.002, samples=8)
    # Classes are numbered at random, so the start can prefer none and its angles have little to learn.
    return _meta_train(learner, encoded, steps // 3, angle_rate=0.001)


def two_binary_layers(family: Family, encoded: Characters, steps: int) -> MetaLearner:
    layers = nn.Linear(_FEATURES, _FEATURES, bias=False), nn.Tanh(), nn.Linear(_FEATURES, _WAYS, bias=False)
    network = BinaryNetwork(nn.Sequential(*layers), likelihood="categorical")
    learner = MetaLearner(network, family(network.n_weights), steps=12, step_size=0.3, order=1, samples=4)
    return _meta_train(learner, encoded, steps, angle_rate=0.1)


def _scores(probabilities: Tensor, test: Tasks, seconds: float) -> dict[str, Any]:
    return class_scores(probabilities, test.y_query) | {"seconds": round(seconds)}


def _one_seed(context: Context, characters: Characters, test: Tasks) -> dict[str, dict[str, Any]]:
    """Each learner's scores. Its time includes that of the features, which all share."""
    start = time.perf_counter()
    prototypes = train_features(characters, context.pick(9000, 20))
    encoded, encoded_test = encode(prototypes, characters), encode_tasks(prototypes, test)
    shared_seconds = time.perf_counter() - start
    with torch.no_grad():
        scores = {"prototypes, real": _scores(prototypes(*test[:3]).softmax(-1), test, shared_seconds)}
    for layers, train in (("binary head", binary_head), ("two binary layers", two_binary_layers)):
        for name, family in FAMILIES.items():
            start = time.perf_counter()
            learner = train(family, encoded, context.pick(300, 3))
            seconds = shared_seconds + time.perf_counter() - start
            scores[f"{layers}, {name}"] = _scores(learner(*encoded_test[:3]), test, seconds)
    return scores


def run(context: Context) -> Result:
    context.require_own_device()
    characters = with_turns_and_mirrors(load_omniglot(context.pick(None, ["Tagalog"])))
    test, runs = omniglot_runs(), []
    for seed in context.seeds(1):
        torch.manual_seed(seed)
        runs.append(_one_seed(context, characters, test))
    result = Result("One-shot learning on Omniglot")
    result.text(
        "The 20 runs of Lake, Salakhutdinov and Tenenbaum: 20-way and one-shot, with 400 queries in all. Four "
        f"convolutions to {_FEATURES} features are trained under prototypes on eight other alphabets. The binary "
        "layers are then meta-learned on those features, to first order. Each time includes the features'."
    )
    metrics = list(runs[0]["prototypes, real"])
    lines = {
        name: [result.add(name, metric, [own[name][metric] for own in runs]) for metric in metrics] for name in runs[0]
    }
    result.table(["Learner", *map(str.capitalize, metrics)], [[name, *rows] for name, rows in lines.items()])
    shown = [name for name in lines if name.endswith((BORN, "real"))]
    result.summary = "accuracy " + ", ".join(f"{lines[name][0]} ({name})" for name in shown)
    return result
