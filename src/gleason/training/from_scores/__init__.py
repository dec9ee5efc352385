"""Learning from the scores in pathology reports: a small head on the features of a frozen encoder."""
