"""`sentlab doctor`: whether this machine or cluster is fit for a run."""
