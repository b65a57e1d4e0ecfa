"""Draw the diagrams of docs/theory.md and docs/architecture.md.

python -m docs.tools.diagrams
"""

import itertools
import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.text import Text

from docs.tools import ROOT

FIGURES = ROOT / "docs" / "figures"
BLUE = "#c6dbef"
ORANGE = "#fdd0a2"
GREY = "#bbbbbb"

Point = tuple[float, float]


def _canvas(titles: Sequence[str], height: float, widths: Sequence[float] | None = None) -> tuple[Figure, list[Axes]]:
    """A figure with a blank panel for each title. Wires count downwards, as in a circuit diagram."""
    figure = Figure(figsize=(8, height), layout="constrained")
    panels = list(figure.subplots(1, len(titles), squeeze=False, width_ratios=widths)[0])
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title, fontsize=11)
        panel.set_axis_off()
        panel.invert_yaxis()
    return figure, panels


def _line(panel: Axes, start: Point, end: Point, colour: str = "black") -> None:
    panel.plot([start[0], end[0]], [start[1], end[1]], color=colour, linewidth=1, zorder=1)


def _label(panel: Axes, place: Point, text: str) -> None:
    panel.text(*place, text, ha="center", va="center", fontsize=10)


def _box(panel: Axes, place: Point, text: str, colour: str = BLUE, shape: str = "round") -> Text:
    outline = {"boxstyle": f"{shape},pad=0.3", "facecolor": colour}
    return panel.text(*place, text, ha="center", va="center", fontsize=9, bbox=outline)


def _wires(panel: Axes, count: int, length: float) -> None:
    for wire in range(count):
        _label(panel, (-0.4, wire), r"$|0\rangle$")
        _line(panel, (0, wire), (length, wire))
    panel.set_xlim(-0.8, length + 0.5)
    panel.set_ylim(count - 0.5, -0.5)


def _cnot(panel: Axes, time: float, control: int, target: int) -> None:
    _line(panel, (time, control), (time, target))
    panel.plot(time, control, "ko", markersize=5)
    panel.plot(time, target, "ko", markersize=11, markerfacecolor="white")
    panel.plot(time, target, "k+", markersize=11)


def _staircase(panel: Axes, n_qubits: int, depth: int, block: int) -> None:
    """A Born machine's circuit, with no entangler from one block to the next."""
    step = 0.45  # from one CNOT to the next
    layer_length = 1.1 + step * (block - 1)
    end = 1.7 + depth * layer_length
    _wires(panel, n_qubits, end)
    for layer, wire in itertools.product(range(depth + 1), range(n_qubits)):
        time = 0.6 + layer * layer_length
        _box(panel, (time, wire), "RY")
        if layer < depth and wire % block:
            _cnot(panel, time + 0.3 + step * (wire % block), wire - 1, wire)
    for wire in range(n_qubits):
        _box(panel, (end, wire), f"$s_{wire}$", ORANGE)


def born_circuit() -> Figure:
    figure, (whole, cut) = _canvas(["BornMachine(6, depth=2)", "BornMachine(6, depth=2, block=3)"], 3, [4, 3])
    _staircase(whole, 6, depth=2, block=6)
    _staircase(cut, 6, depth=2, block=3)
    return figure


def star_and_chain() -> Figure:
    figure, (star, chain) = _canvas(["A QNN is a star", "A Born machine is a chain"], 2.6, [2, 3])
    for leaf in range(1, 9):
        angle = 2 * math.pi * leaf / 8
        place = (math.sin(angle), -math.cos(angle))
        _line(star, (0, 0), place)
        _box(star, place, str(leaf), shape="circle")
    _box(star, (0, 0), "hub", ORANGE, "circle")
    star.margins(0.15)
    star.set_aspect("equal")

    _line(chain, (0, 0), (7, 0))
    for wire in range(8):
        _box(chain, (wire, 0), str(wire), shape="circle")
    return figure


def matrix_product() -> Figure:
    figure, (panel,) = _canvas([""], 1.6)
    _line(panel, (0, 0), (5, 0))
    for wire in range(6):
        _line(panel, (wire, 0), (wire, 0.7))
        _box(panel, (wire, 0), f"$A_{wire}$")
        _label(panel, (wire, 0.95), f"$s_{wire}$")
    for wire in range(5):
        _label(panel, (wire + 0.5, -0.2), "$D$")
    _label(panel, (-0.8, 0), r"$\psi(s) =$")
    panel.set_xlim(-1.3, 5.4)
    panel.set_ylim(1.2, -0.5)
    return figure


def qubit_reuse() -> Figure:
    """A Born machine of 4 bits and depth 1. Bit k lives on qubit k % 2."""
    figure, (panel,) = _canvas(["BornMachine(4, depth=1) on two qubits"], 2)
    stage_length = 4
    _wires(panel, 2, 3 * stage_length + 1.6)
    _box(panel, (0.7, 0), "RY")
    for bit in range(4):
        start = bit * stage_length
        qubit = bit % 2
        other = 1 - qubit
        is_last = bit == 3
        if not is_last:
            _box(panel, (start + 0.7, other), "RY")
            _cnot(panel, start + 1.5, qubit, other)
        finish = start + (0.7 if is_last else 2.3)
        _box(panel, (finish, qubit), "RY")
        _box(panel, (finish + 0.8, qubit), f"$s_{bit}$", ORANGE)
        if bit < 2:
            _box(panel, (finish + 1.6, qubit), "reset", "white")
        if bit:
            panel.axvline(start + 0.33, color=GREY, linestyle="--", zorder=0)
    return figure


def light_cone() -> Figure:
    """Layers of two-qubit gates, laid like bricks. The cone grows backwards from the measured wire."""
    n_wires = 12
    depth = 4
    measured = 5
    figure, (panel,) = _canvas(["Only the blue gates can change the measurement"], 3.4)
    _wires(panel, n_wires, 2 * depth + 0.5)
    _box(panel, (2 * depth + 0.5, measured), "Z", ORANGE)
    reached = {measured}
    for layer in reversed(range(depth)):
        for top in range(layer % 2, n_wires - 1, 2):
            pair = {top, top + 1}
            is_inside = bool(pair & reached)
            if is_inside:
                reached |= pair
            gate = Rectangle((2 * layer + 0.7, top - 0.3), 0.6, 1.6, zorder=2)
            gate.set_facecolor(BLUE if is_inside else "white")
            gate.set_edgecolor("black" if is_inside else GREY)
            panel.add_patch(gate)
    return figure


def architecture() -> Figure:
    """The way from what a user calls, at the top, to what computes it. Each box ends with its package."""
    figure, (panel,) = _canvas([""], 6)
    boxes = {
        "bayes": ((-0.15, 0), "BayesianNetwork, MetaLearner\n(bayes)", ORANGE),
        "estimators": ((1, 0), "QNNClassifier, QNNRegressor\n(estimators)", ORANGE),
        "fit": ((2, 0), "fit\n(training)", ORANGE),
        "modules": ((1, 1), "QNN, BornMachine, QuantumModule\n(nn, distributions)", ORANGE),
        "qnode": ((2.2, 1), "a QNode on negsym.qubit\n(plugin)", ORANGE),
        "audit": ((3.05, 1), "audit\n(symmetry)", ORANGE),
        "others": ((0, 2), "other PennyLane devices", "white"),
        "reader": ((2.2, 2), "the reader of PennyLane's gates\n(plugin)", BLUE),
        "circuit": ((1, 3), "Circuit and Parameters\n(circuit)", BLUE),
        "router": ((0.5, 4), "the router\n(engines)", BLUE),
        "compiler": ((2.1, 4), "the compiler\n(hardware)", BLUE),
        "engines": ((0.5, 5), "star, mps, mpo, network, vector\n(engines)", BLUE),
        "device": ((2.1, 5), "a Qiskit backend", "white"),
    }
    arrows = [
        ("bayes", "modules", ""),
        ("estimators", "modules", ""),
        ("fit", "modules", ""),
        ("modules", "others", ""),
        ("modules", "reader", "your circuit"),
        ("modules", "circuit", "our templates"),
        ("qnode", "reader", ""),
        ("audit", "reader", ""),
        ("reader", "circuit", ""),
        ("circuit", "router", ""),
        ("circuit", "compiler", ""),
        ("router", "engines", ""),
        ("compiler", "device", "jobs"),
        ("compiler", "router", "to predict its noise"),
    ]
    drawn = {name: _box(panel, place, text, colour) for name, (place, text, colour) in boxes.items()}
    for source, target, label in arrows:
        start = drawn[source].get_position()
        end = drawn[target].get_position()
        outlines = {"patchA": drawn[source].get_bbox_patch(), "patchB": drawn[target].get_bbox_patch()}
        panel.annotate("", end, start, arrowprops={"arrowstyle": "->", **outlines})
        middle = ((start[0] + end[0]) / 2, (start[1] + end[1]) / 2)
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        panel.text(*middle, label, ha="center", va="center", fontsize=8, style="italic", bbox=backing)
    panel.set_xlim(-0.7, 3.3)
    panel.set_ylim(5.4, -0.4)
    return figure


if __name__ == "__main__":
    diagrams = {
        "theory-born-circuit": born_circuit,
        "theory-star-and-chain": star_and_chain,
        "theory-matrix-product": matrix_product,
        "theory-qubit-reuse": qubit_reuse,
        "theory-light-cone": light_cone,
        "architecture": architecture,
    }
    for name, draw in diagrams.items():
        draw().savefig(FIGURES / f"{name}.png", dpi=100, bbox_inches="tight")
        print(f"Wrote {name}.png.")
