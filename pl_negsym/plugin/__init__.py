"""The bridge to PennyLane. A *tape* is PennyLane's record of a circuit: its operations, measurements and shots.

Where to start:

    device              `negsym.qubit`, the PennyLane device
    backend             `Backend`: the device, shots, gradient method and noise that a torch module runs with
    star_circuit, hardware_efficient
                        the circuits of the QNN and of the Born machine, as PennyLane templates
    explain, qasm       which engine a circuit gets; export to OpenQASM 2

A tape on our own engines, which `run_on_engines` takes through these steps:

    reader, templates   operations as gates of the gate table, or as whole templates
    engine_input, layout
                        those as a `Circuit` and its `Parameters`
    measurements, shots measurements without and with shots, from `observables` and `queries`
    engine_runner       asks the router for an engine, and runs it
    foreign, jax_primitive
                        derivatives for Autograd and JAX

A tape on other devices:

    run_on_device       runs it through `qp.execute`, with the corrections in `derivatives`
    other_devices       how to open, seed and pickle such devices, and the memory that they take
    merged_rows         joins the tapes of single rows into one batch
    samples             samples from devices that keep only counts
    qiskit_device       a Qiskit backend as a PennyLane device
    dry_run             stand-ins that count circuits and shots, and run nothing

Shared by both: `channels` and `noise_models` add noise, `transforms` has small rewrites of a tape, `options` has a
QNode's settings, `results` joins results into one tensor, and `queuing` makes operations outside any circuit.
"""
