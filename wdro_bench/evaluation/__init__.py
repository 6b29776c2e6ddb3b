"""Measuring a trained network, always in float32.

A shift is a `@built_in("shift")` function, whose docstring says what its level is. It takes what it
names of `evaluator`, `images`, `labels`, `level` and `rng`. With `evaluator` it searches and gives
`Scores`; without, it gives shifted images. Levels are below 1 or its `limit`. Raise its `revision`
when its numbers change.
"""
