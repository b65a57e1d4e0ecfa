"""The machinery behind `pl-negsym reproduce`. It knows nothing of either paper.

context      What an experiment is given: the settings of the run
result       What it gives back: measured values, text, tables and figures
reproduce    Runs the experiments one after another
folder       Writes their files, and never overwrites one of the user's
"""
