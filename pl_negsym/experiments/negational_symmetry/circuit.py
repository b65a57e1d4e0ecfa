"""Figure 1: the circuit, drawn from the template that runs."""

import pennylane as qp
import torch
from matplotlib import pyplot
from matplotlib.figure import Figure
from pennylane.tape import QuantumScript

from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import FIGURE_PIXELS, Result
from pl_negsym.nn.qnn import QNN
from pl_negsym.plugin.transforms import expand_templates

_BITS = 3
_WIRE_LABELS = {0: "readout", 1: "x[0]", 2: "x[1]", 3: "x[2]"}


def _labelled_gates(qnn: QNN) -> QuantumScript:
    """The QNN's circuit gate by gate, with a name on each wire."""
    make_tape = qp.workflow.construct_tape(expand_templates(qnn.qnode), level="user")
    tape = make_tape(torch.zeros(_BITS))
    labelled_tapes, _ = qp.map_wires(tape, _WIRE_LABELS)
    return labelled_tapes[0]


def _draw(tape: QuantumScript) -> Figure:
    figure, _ = qp.drawer.tape_mpl(tape, wire_order=list(_WIRE_LABELS.values()), style="black_white", fontsize=15)
    pyplot.close(figure)  # PennyLane draws through pyplot, which would hold on to the figure
    figure.set_dpi(FIGURE_PIXELS / figure.get_figwidth())
    return figure


def run(context: Context) -> Result:
    """Draw Q1 on three bits."""
    result = Result("Figure 1: the circuit")
    tape = _labelled_gates(QNN(_BITS, backend=context.backend))
    result.figures["circuit"] = _draw(tape)
    result.text(
        "Q1 on three bits. `RY(pi x)` loads each bit, X and H prepare the readout, each layer couples it to every "
        "data qubit, and H precedes its measurement in Z."
    )
    result.text("![A QNN with an XX and a ZZ layer](figures/circuit.png)")
    gates = result.add("Q1", f"gates at {_BITS} bits", [len(tape.operations)])
    result.summary = f"{gates} gates drawn"
    return result
