"""Figure 1: the circuit, drawn from the template that runs."""

import pennylane as qp
import torch
from matplotlib import pyplot

from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result
from pl_negsym.nn.qnn import QNN
from pl_negsym.plugin.backend import expand_templates


def run(context: Context) -> Result:
    result, qnn = Result("Figure 1: the circuit"), QNN(3, backend=context.backend)
    tape = qp.workflow.construct_tape(expand_templates(qnn.qnode), level="user")(torch.zeros(3))
    names = {0: "readout", **{k: f"x[{k - 1}]" for k in (1, 2, 3)}}
    (tape,), _ = qp.map_wires(tape, names)
    figure, _ = qp.drawer.tape_mpl(tape, wire_order=list(names.values()), style="black_white", fontsize=15)
    pyplot.close(figure)
    figure.set_dpi(800 / figure.get_figwidth())
    result.figures["circuit"] = figure
    result.text(
        "Q1 on three bits. `RY(pi x)` loads each bit, X and H prepare the readout, each layer couples it to every "
        "data qubit, and H precedes its measurement in Z."
    )
    result.text("![A QNN with an XX and a ZZ layer](figures/circuit.png)")
    result.summary = f"{result.add('Q1', 'gates at 3 bits', [len(tape.operations)])} gates drawn"
    return result
