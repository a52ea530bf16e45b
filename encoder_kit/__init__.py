"""Runs and trains a pretrained encoder, fast on a CPU and on a GPU. Both tasks build on it, and it knows neither.

Letters in tensor names, here and in `coherence`: B documents, S sentences and T tokens of a whole batch,
N sentences and L tokens of one document (the longest, where padded), H hidden size, E embedding size.
"""
