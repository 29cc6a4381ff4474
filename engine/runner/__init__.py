"""How a trial is done: its checks, its estimate, and the stages that fill the store and the results."""
