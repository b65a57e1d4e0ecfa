"""The machinery behind `pl-negsym reproduce`. It knows nothing of either paper.

What an experiment uses:

    context      What it is given: the settings of the run
    result       What it gives back: measured values, text, tables and figures

What the command uses:

    reproduce    Runs the experiments one after another
    report       Joins their results into the text of `report.md` and `results.json`
    folder       Writes the files, and never overwrites one of the user's
"""
