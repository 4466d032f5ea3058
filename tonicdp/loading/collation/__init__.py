"""Collation: joining the samples of a batch into tensors.

`collator` checks the arguments and splits the samples into data and targets. `joining` walks their structure, and
`padding` writes the arrays that it finds into one tensor. `stacking` adds the axis of an ensemble's members.
"""
