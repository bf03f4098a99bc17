"""Selection, statistics, baselines and export of a cube's results."""
