"""The ground truth of windows, and results in the forms that evaluators take."""
