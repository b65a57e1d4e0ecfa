collect_ignore = ["pretend.py", "on_the_card.py"]  # importing them gives the whole process an accelerator
